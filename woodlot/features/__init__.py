"""Generated features: their definitions, their selection by gain, and the stored transform."""
