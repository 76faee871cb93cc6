"""What the estimators of every tree family share. They train in memory."""
