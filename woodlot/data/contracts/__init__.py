"""What rows must satisfy: rules from a pipeline file or pandera, checked by pandera."""
