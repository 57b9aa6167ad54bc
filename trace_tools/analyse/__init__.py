"""Analyses: from labelled events to figures."""
