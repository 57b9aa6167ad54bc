"""What the CPU side of a trace says about each launch."""
