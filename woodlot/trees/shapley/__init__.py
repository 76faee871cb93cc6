"""Path-dependent Shapley values of trees."""
