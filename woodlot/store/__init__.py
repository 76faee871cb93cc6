"""Artifacts, runs and lineage, as plain files."""
