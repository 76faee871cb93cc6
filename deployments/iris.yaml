# Fisher's irises, as scikit-learn ships them. `make demo` runs this file.
name: iris
cluster: {kind: auto}
stages:
  data:   {kind: load, source: "sample:iris", target: species}
  split:  {kind: split, table: data, test: 0.2, seed: 42}
  forest: {kind: forest, train: split.train, trees: 300, max_depth: 12, bins: 16}
  score:  {kind: evaluate, model: forest, table: split.test}
  export: {kind: export, model: forest, formats: [treelite, json]}
