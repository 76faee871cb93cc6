"""Forests with scikit-learn's interface, trained in memory."""
