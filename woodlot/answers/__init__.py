"""Post-processing shared by the tabular model families: calibration, intervals and reasons."""
