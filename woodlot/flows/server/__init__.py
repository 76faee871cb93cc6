"""The Prefect server that a run uses."""
