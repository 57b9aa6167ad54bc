"""The JSON that PyTorch's profiler writes."""
