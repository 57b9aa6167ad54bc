"""The formats that an annotated trace can be written in."""
