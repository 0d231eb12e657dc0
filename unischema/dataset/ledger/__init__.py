"""The ledger of sources: what a dataset has taken in, so that an append takes nothing twice."""
