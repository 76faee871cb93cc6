"""A thin module for each kind of stage."""
