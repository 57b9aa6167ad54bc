"""Comparisons: of two traces, of ranks, and of like labels."""
