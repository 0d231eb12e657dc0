"""Optional C kernels for the commonest images and columns. Results are the same without them, only slower."""
