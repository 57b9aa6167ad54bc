"""From the labels entered during a capture to its label map."""
