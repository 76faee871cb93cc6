"""A model family in a directory of its own, as another package would add one."""
