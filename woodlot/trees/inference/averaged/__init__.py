"""CPU inference for forests, whose leaf values are averaged."""
