"""One module a system. Each runs in its own environment, so none imports another."""
