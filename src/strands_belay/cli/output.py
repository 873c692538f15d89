"""Writes to stdout and stderr. Text from a model, a tool or a caller cannot control a terminal."""

import io
import json
import re
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from pydantic_core import to_jsonable_python

# Those from U+202A reorder what is shown, so a question could seem to ask for something else.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

stdout: TextIO = sys.stdout
"""The real stdout. While an app's code runs here, `sys.stdout` leads to stderr."""


def prepare() -> None:
    if isinstance(stdout, io.TextIOWrapper):
        stdout.reconfigure(errors="backslashreplace")


def escape_controls(text: str) -> str:
    """Keep line breaks and tabs, and write every other control character as its escape."""
    return _CONTROLS.sub(_escape, text.replace("\r", ""))


def one_line(text: str, limit: int | None = None) -> str:
    line = " ".join(escape_controls(text).split())
    return line if limit is None or len(line) <= limit else f"{line[: limit - 3]}..."


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


def write(text: str, end: str = "\n") -> None:
    print(escape_controls(text), end=end, file=stdout, flush=True)


def write_json(value: Any) -> None:
    write(json.dumps(value, default=to_jsonable_python))


def write_table(rows: Sequence[Sequence[str]]) -> None:
    """A row is a line however long, so that ids can be copied and `grep` works."""
    from rich.cells import cell_len, set_cell_size

    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        write("  ".join(map(set_cell_size, row, widths)).rstrip())


def note(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


def note_lines(text: str) -> None:
    """Like `note`, but line breaks and indentation are kept."""
    print(escape_controls(text).rstrip(), file=sys.stderr, flush=True)


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
