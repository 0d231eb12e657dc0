"""Errors that subclass both unischema's errors and the built-in ones that Petastorm programs catch."""

from unischema.errors import DataError, SchemaError, UsageError


class NoDataAvailableError(UsageError, RuntimeError):
    """There are fewer selected rows than shards, so some shard would be empty."""


class NoFieldsError(SchemaError, RuntimeError):
    """`schema_fields` matches no field."""


class RowError(DataError, TypeError):
    """A value that doesn't fit its field."""
