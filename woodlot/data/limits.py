"""Limits above any real use, so that a wrong or hostile file is rejected quickly."""

MAX_COLUMNS = 20_000
MAX_LINE_BYTES = 16 * 2**20
MAX_CATEGORIES = 1_000_000
MAX_CLASSES = 10_000
MAX_COMPRESSION_RATIO = 500
"""The limit on decompressed size over compressed size, once past `EXPANSION_FREE_BYTES`."""
EXPANSION_FREE_BYTES = 256 * 2**20
MAX_IN_MEMORY_BYTES = 2**30
"""For formats that cannot be streamed: a decompressed workbook, or one JSON array."""
MAX_JSON_DEPTH = 40
