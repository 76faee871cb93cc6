"""A scheduler's Job and its workers' Deployment. They need no operator."""
