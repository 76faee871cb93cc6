"""What every model family shares: the `Learner` protocol, holdouts, folds and cross-validation."""
