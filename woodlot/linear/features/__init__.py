"""Converts a table to shuffled slices of sparse rows with indexed features."""
