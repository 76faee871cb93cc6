"""Turns cells, as people write them, into numbers, dates, booleans and categories."""
