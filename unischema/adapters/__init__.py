"""Bridges to frameworks and to the calls of other libraries."""
