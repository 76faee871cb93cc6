"""SQL databases, through their ADBC drivers."""
