"""Helpers that know nothing of traces."""
