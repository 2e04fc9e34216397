"""The Arrow schema, image decoding and the file formats."""
