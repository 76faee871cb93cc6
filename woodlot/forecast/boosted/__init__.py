"""The boosted-tree forecasting method: one global model for all series."""
