"""Checks the sizes in a Treelite 4 or 5 checkpoint, which Treelite would allocate and loop over."""

import struct

_VALUE_BYTES = {2: 4, 3: 8}
"""By Treelite's codes for float32 and float64."""


class _Cursor:
    def __init__(self, content: bytes) -> None:
        self._content, self._offset = content, 0

    def skip(self, byte_count: int) -> None:
        """Advance by `byte_count`. Raise ValueError past the end of the content."""
        self._offset += byte_count
        if self._offset > len(self._content):
            raise ValueError("it ends before its trees do")

    def read(self, layout: str) -> tuple[int, ...]:
        """Return the next values, unpacked with the struct format `layout`."""
        start = self._offset
        self.skip(struct.calcsize(layout))
        return struct.unpack_from(layout, self._content, start)

    def skip_arrays(self, *item_sizes: int) -> list[int]:
        """Skip one length-prefixed array for each of `item_sizes`, and return their lengths."""
        lengths = []
        for item_size in item_sizes:
            lengths.append(self.read("<Q")[0])
            self.skip(item_size * lengths[-1])
        return lengths

    def skip_optional_fields(self) -> set[bytes]:
        """Skip a counted list of optional fields, and return the names of the non-empty ones."""
        names = set()
        for _ in range(self.read("<I")[0]):
            (name_length,) = self.skip_arrays(1)
            name = self._content[self._offset - name_length : self._offset]
            item_size, length = self.read("<2Q")
            self.skip(item_size * length)
            if length:
                names.add(name)
        return names


def validate_sizes_and_read_field_names(content: bytes) -> set[bytes]:
    """Raise ValueError unless every array lies within `content` and fits its tree.

    Return the names of the model's non-empty optional fields.
    """
    cursor = _Cursor(content)
    threshold_type, leaf_type, tree_count = cursor.read("<12x2BQ10x")
    if not {threshold_type, leaf_type} <= _VALUE_BYTES.keys():
        raise ValueError("its values are neither float32 nor float64")
    threshold, leaf = _VALUE_BYTES[threshold_type], _VALUE_BYTES[leaf_type]
    cursor.skip_arrays(4, 4, 4, 4, 1)  # Classes, leaf shape, trees' targets and classes, link.
    cursor.skip(8)
    cursor.skip_arrays(8, 1)  # Base scores and attributes.
    field_names = cursor.skip_optional_fields()
    for index in range(tree_count):
        (node_count,) = cursor.read("<ix")
        lengths = cursor.skip_arrays(1, 4, 4, 4, 1, leaf, threshold, 1, 1)
        for item_size in (leaf, 4):  # Leaf vectors and category lists, with each node's span.
            lengths += cursor.skip_arrays(item_size, 8, 8)[1:]
        if set(lengths) != {node_count}:
            raise ValueError(f"an array of tree {index} does not have {node_count:,} nodes")
        cursor.skip_arrays(8, 1, 8, 1, 8, 1)  # Counts, weights and gains, each with its mask.
        cursor.skip_optional_fields()
        cursor.skip_optional_fields()
    return field_names
