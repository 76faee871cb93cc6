"""The `tune` stage, its trials, and the stage that it tunes."""
