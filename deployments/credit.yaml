# Who will default? `python deployments/credit_data.py` writes the made-up files.
name: credit
stages:
  loans:     {kind: load, source: data/credit/loans.csv, id: [loan, customer]}
  customers: {kind: load, source: data/credit/customers.csv, id: customer}
  data:
    kind: sql
    tables: {l: loans, c: customers}
    query: SELECT * FROM l JOIN c USING (customer)
    derive: {debt_ratio: debt / income}
    target: defaulted
    id: [loan, customer]
  split: {kind: split, table: data, group: customer}
  best:  {kind: auto, train: split.train, calibrate: sigmoid}
  score: {kind: evaluate, model: best, table: split.test, by: region, min: {auc: 0.7}}
  whole: {kind: refit, model: best}
  register:
    kind: register
    model: whole
    name: credit
    gate: {metric: log_loss, min_gain: -0.02}
    table: split.test
