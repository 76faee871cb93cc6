"""The Prefect tasks that stages run as, and what they show in the UI."""
