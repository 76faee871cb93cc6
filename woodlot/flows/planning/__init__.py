"""Builds pipelines, and determines what a run will do before any cluster starts."""
