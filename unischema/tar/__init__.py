"""WebDataset-style tar shards, read and written a sample at a time."""
