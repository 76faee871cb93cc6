"""Makes models of other libraries into ordinary woodlot models."""
