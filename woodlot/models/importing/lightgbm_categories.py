"""Finds the features that a LightGBM file's lists of pandas categories belong to.

The file has a list for each pandas categorical, in column order, without the column's name. Its
categorical features need not be those columns: LightGBM splits an ordered categorical as a number,
and `categorical_feature` can name a column of integers.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from woodlot.models.importing.foreign import ForeignTree


def find_categories(infos: list[str], tail: str, trees: Sequence[ForeignTree]) -> dict[str, Any]:
    """Return `ForeignModel` fields, with `types` only if no other assignment fits the file."""
    codes = {
        index: np.array(sorted({0, *map(int, info.split(":"))} - {-1}))
        for index, info in enumerate(infos)
        if info != "none" and not info.startswith("[")
    }
    declared = re.search(r"(?m)^\[categorical_feature: ([\d,]+)\]", tail)
    indices = sorted({*codes, *map(int, declared[1].split(",") if declared else ())})
    stored = re.search(r"(?m)^pandas_categorical:(.*)", tail)
    lists = (json.loads(stored[1]) if stored else None) or []
    if not lists:
        return {"codes": codes}
    paired = dict(zip(indices, lists, strict=False))
    if len(lists) == len(indices) and all(codes[index][-1] < len(paired[index]) for index in codes):
        max_codes = {index: int(seen[-1]) for index, seen in codes.items()}
        if not _has_other_assignment(paired, max_codes, _find_code_like(infos, trees)):
            return {"types": paired}
    return {"codes": codes, "unassigned_categories": lists}


def _find_code_like(infos: list[str], trees: Sequence[ForeignTree]) -> dict[int, int]:
    """The maximum of each numeric feature whose range and thresholds could be those of codes."""
    features = np.concatenate([tree.feature[tree.left >= 0] for tree in trees])
    limits = np.concatenate([tree.limit[tree.left >= 0] for tree in trees])
    doubled = 2 * limits.clip(-(2.0**40), 2.0**40)
    fractional = set(features[np.abs(doubled - doubled.round()) > 1e-6].tolist())
    return {
        index: int(bounds[1])
        for index, info in enumerate(infos)
        if (bounds := re.fullmatch(r"\[\d+:(\d+)\]", info)) and index not in fractional
    }


def _has_other_assignment(
    paired: dict[int, list[Any]], max_codes: dict[int, int], code_like: dict[int, int]
) -> bool:
    """Whether the lists, kept in order, also fit features of which at least one is numeric."""
    # The lowest last feature of any assignment so far, and of one that has a numeric feature.
    last_any, last_other = -1.0, np.inf
    for paired_index, categories in paired.items():
        is_full = max_codes.get(paired_index) == len(categories) - 1
        numeric = [
            index for index, maximum in code_like.items() if _can_hold(categories, maximum, is_full)
        ]
        fitting = numeric + [index for index in paired if max_codes.get(index, 0) < len(categories)]
        last_other = min(_find_next(fitting, last_other), _find_next(numeric, last_any))
        last_any = _find_next(fitting, last_any)
    return last_other < np.inf


def _find_next(indices: list[int], after: float) -> float:
    return min((index for index in indices if index > after), default=np.inf)


def _can_hold(categories: list[Any], maximum: int, is_full_elsewhere: bool) -> bool:
    """Whether a numeric feature that reaches `maximum` may be the codes of `categories`.

    `is_full_elsewhere` says that the paired categorical feature reaches the list's last code.
    """
    is_full = maximum == len(categories) - 1
    if not all(re.fullmatch(r"(?i)[-+.\de]+|true|false", str(value)) for value in categories):
        # Text in a numeric column is an error at prediction, never a wrong answer.
        return is_full and not is_full_elsewhere
    is_flag = maximum == 1 and is_full_elsewhere
    return is_full or (maximum < len(categories) and not is_flag)
