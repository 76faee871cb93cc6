"""The `auto` ensemble: a portfolio of members, bagged on shared folds and blended."""
