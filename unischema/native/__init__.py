"""Optional C kernels for the commonest JPEG and PNG files. Results are the same without them, only slower."""
