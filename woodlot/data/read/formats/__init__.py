"""A reader for each file format. Readers give raw values; `woodlot.data.types` types them."""
