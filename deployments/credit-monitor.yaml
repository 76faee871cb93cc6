# Judges what `woodlot serve credit@champion --log credit --id loan` answered. It fails on decay.
name: credit-monitor
stages:
  outcomes: {kind: load, source: data/credit/outcomes.csv, id: loan}
  monitor:  {kind: monitor, log: credit, labels: outcomes, min: {auc: 0.7}, fail_on: drift}
