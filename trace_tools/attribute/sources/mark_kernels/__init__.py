"""Labels from PyTorch's `mark_kernels`."""
