# Written for format 1. This file, and the store beside it, must open in every later release.
version: 1
name: shop
cluster: local
stages:
  data:   {kind: load, source: sales.csv, target: bought, exclude: [day, amount]}
  split:  {kind: split, table: data, test: 0.25, seed: 1}
  forest: {kind: forest, train: split.train, trees: 3, max_depth: 3}
  linear: {kind: linear, train: split.train, l2: 0.5}
  score:  {kind: evaluate, model: forest, table: split.test}
  export: {kind: export, model: forest}
  series: {kind: series, source: sales.csv, time: day, target: amount}
  forecaster:
    kind: forecaster
    series: series
    horizon: 3
    in_chunk_len: 7
    anchor: none
    max_epochs: 2
    options: {hidden_config: [4]}
  keep_forest:     {kind: register, model: forest, name: forest}
  keep_linear:     {kind: register, model: linear, name: linear}
  keep_forecaster: {kind: register, model: forecaster, name: forecaster}
