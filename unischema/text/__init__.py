"""Text as people save it: encodings, JSON, JSON Lines, YAML and delimited tables."""

from unischema.text.decoding import decode, read_lines
from unischema.text.json_text import MAX_DEPTH, parse_json, read_json_lines
from unischema.text.tables import Row, TextTable, read_table
from unischema.text.yaml_text import parse_yaml

__all__ = [
    "MAX_DEPTH",
    "Row",
    "TextTable",
    "decode",
    "parse_json",
    "parse_yaml",
    "read_json_lines",
    "read_lines",
    "read_table",
]
