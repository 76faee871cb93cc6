"""Accuracy and CPU time on TabArena's tables, beside published results and a bag of LightGBM."""
