"""The second pass over a trace, which copies its events with their labels and new tracks."""
