# Gradient-boosted trees. They stop early, on a share of the training rows.
name: boost
cluster: {kind: auto}
stages:
  data:   {kind: load, source: "sample:digits", target: target}
  split:  {kind: split, table: data, test: 0.2, seed: 42}
  boost:  {kind: boost, train: split.train, learning_rate: 0.1, max_leaves: 15}
  score:  {kind: evaluate, model: boost, table: split.test}
  export: {kind: export, model: boost}
