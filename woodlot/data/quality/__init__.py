"""Warns of rows that are valid but would mislead: leaks, drift, overlap and new values."""
