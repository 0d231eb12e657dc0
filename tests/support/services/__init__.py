"""Real servers for tests and benchmarks. Each is a context manager; `fixtures` wraps them for pytest."""
