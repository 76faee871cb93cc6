"""Runs a plan: schedules its stages, places their tasks and records their results."""
