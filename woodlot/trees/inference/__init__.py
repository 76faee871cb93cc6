"""Evaluates trees on rows. Every device returns the same integer sums."""
