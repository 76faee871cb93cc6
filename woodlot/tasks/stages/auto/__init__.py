"""The `auto` stage, which blends an ensemble or else compares whole families."""
