"""One module of settings for each stage kind."""
