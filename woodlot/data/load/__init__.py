"""Makes a stored table: plans the load, scans every row, and finalizes the parts."""
