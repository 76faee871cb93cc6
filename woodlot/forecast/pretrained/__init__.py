"""Chronos: pretrained models that forecast a series without training on it."""
