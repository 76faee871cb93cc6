"""The reasons that a stage gives for running again."""

import pytest

from woodlot.store.recipes import explain_rerun

RECIPE = {"kind": "boost", "settings": {}, "sources": {}, "inputs": {}, "engine": None}


@pytest.mark.parametrize(
    ("version", "settings", "expected"),
    [
        ({"boost": 2}, {}, "its code changed"),
        ({"boost": 1, "group": "customer"}, {}, "group: unset → customer"),
        ({"boost": 1, "group": "shop"}, {"group": "shop"}, "group: unset → shop"),
        ({"boost": 1, "a:f": "1f"}, {"loss_function": "a:f"}, "loss_function: unset → a:f"),
    ],
)
def test_only_a_new_code_version_is_reported_as_changed_code(version, settings, expected):
    new = RECIPE | {"version": version, "settings": settings}
    assert explain_rerun(RECIPE | {"version": {"boost": 1}}, new) == expected
