"""From addresses to raw values: sources, and any number of files as one table."""
