"""Alternative spellings that a model maps to a category, so that exports can map them too."""

import pyarrow as pa

from woodlot.data.types import numbers
from woodlot.data.types.convert import convert
from woodlot.data.types.text import as_text, match_pattern
from woodlot.schemas.columns import Column


def find_code_aliases(column: Column) -> dict[str, str]:
    """Return the category of `column` that each integer text maps to, as 501 maps to 00501.

    501.0 and 501.00 map to it too, unless they are categories themselves.
    """
    if column.type != "category" or "alike" not in column.reading or not column.categories:
        return {}
    categories = pa.array(column.categories, pa.string())
    spellings = pa.concat_arrays([categories, as_text(numbers.parse(categories, None, ""))])
    spellings = spellings.filter(match_pattern(spellings, r"-?\d+(\.0+)?")).unique()
    pairs = zip(spellings.to_pylist(), convert(spellings, column)[0].to_pylist(), strict=True)
    known_categories = set(column.categories)
    return {spelling: category for spelling, category in pairs if category in known_categories}
