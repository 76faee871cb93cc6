# Logistic regression on a parameter server. `source` may also be LIBSVM or libffm text.
name: linear
cluster: {kind: auto}
stages:
  data:   {kind: load, source: "sample:digits", target: target}
  split:  {kind: split, table: data, test: 0.2, seed: 42}
  linear: {kind: linear, train: split.train, l2: 1, servers: {instances: 2, cores: 1, memory: 1GB}}
  score:  {kind: evaluate, model: linear, table: split.test}
