name: shop
cluster:
  kind: local
stages:
  data:
    kind: load
    source:
    - /srv/shop/sales.csv
    target: bought
    exclude:
    - day
    - amount
  split:
    kind: split
    table: data
    test: 0.25
    seed: 1
  forest:
    kind: forest
    trees: 3
    max_depth: 3
    train: split.train
  linear:
    kind: linear
    l2: 0.5
    train: split.train
  score:
    kind: evaluate
    model: forest
    table: split.test
  export:
    kind: export
    model: forest
    table: split.test
  series:
    kind: series
    source:
    - /srv/shop/sales.csv
    time:
    - day
    target:
    - amount
  forecaster:
    kind: forecaster
    series: series
    horizon: 3
    in_chunk_len: 7
    anchor: none
    max_epochs: 2
    options:
      hidden_config:
      - 4
  keep_forest:
    kind: register
    model: forest
    name: forest
  keep_linear:
    kind: register
    model: linear
    name: linear
  keep_forecaster:
    kind: register
    model: forecaster
    name: forecaster
store: /srv/shop/store
