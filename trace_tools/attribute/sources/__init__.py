"""The places that the labels inside a graph can come from."""
