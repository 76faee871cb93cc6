"""Tables: reading, typing, checking, storing, splitting and writing them."""
