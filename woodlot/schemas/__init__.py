"""Pipeline files, each stage's settings, and data contracts."""
