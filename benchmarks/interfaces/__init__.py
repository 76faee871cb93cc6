"""Boosting beside LightGBM, through each interface that users call."""
