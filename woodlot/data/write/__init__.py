"""Writes users' output files."""
