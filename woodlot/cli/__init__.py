"""The `woodlot` command."""
