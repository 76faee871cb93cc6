"""Periods, backtests, the baseline and prediction intervals."""
