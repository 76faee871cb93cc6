# Retrains on the 28 days before the run's date. A missing day fails the run by name.
# Point `source` at your own daily files, and `target`, `id` and `time` at their columns.
name: orders
stages:
  data:
    kind: load
    source: "data/orders-{date-28..date-1}.csv"
    target: returned
    id: [order_id, ordered_at]
    min_rows: 1000
  split:  {kind: split, table: data, test: 0.2, time: ordered_at}
  forest: {kind: forest, train: split.train, trees: 200}
  score:  {kind: evaluate, model: forest, table: split.test, fail_on: no_better_than_baseline}
  # The new model takes over unless it may be worse by 0.02, on days that neither has seen.
  register:
    kind: register
    model: forest
    name: orders
    gate: {metric: auc, min_gain: -0.02}
    table: split.test
  export: {kind: export, model: register, table: split.test, out: "exports/{date}"}
