"""Settings that keep every member of the portfolio, and make each one small."""

from woodlot.ensembles.catalog import CATALOG

SMALL = {
    "folds": 3,
    "settings": {"boost": {"rounds": 25, "learning_rate": 0.2}, "forest": {"trees": 4}},
}
EVERY_MEMBER = {**SMALL, "members": dict.fromkeys(CATALOG, 1.0)}
