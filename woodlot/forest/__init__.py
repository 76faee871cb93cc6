"""Random forests on the tree engine: training, out-of-bag scores and estimators."""
