"""The pages of `woodlot ui` that show a store's models, runs and monitoring results."""
