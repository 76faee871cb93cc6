"""The representation of trained trees: nodes, targets and link functions."""
