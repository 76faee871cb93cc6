"""Converts a user's rows to regular series on an inferred calendar."""
