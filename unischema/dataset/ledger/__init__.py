"""The ledger: a record of every input that a dataset has taken in, so that an append takes none twice."""
