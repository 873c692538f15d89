"""Reads a prompt, or a conversation to import, from an argument, a file or stdin."""

import io
import os
from pathlib import Path
from typing import Any

from strands_belay.cli.runtime.options import parse_json
from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError, TooLargeError

ENCODING = "utf-8-sig"
_STDIN = 0


def read_prompt(text: str | None, file: Path | None) -> str:
    if text is not None and file is not None:
        raise InvalidRequestError("Give the prompt as an argument or with --file, not both.")
    if file is not None and str(file) != "-":
        text = _read(file, str(file))
    elif text is None and file is None and os.isatty(_STDIN):
        raise InvalidRequestError("Give a prompt: as an argument, with --file, or on stdin.")
    elif text is None or text == "-":
        text = _read(_STDIN, "stdin")
    if not text.strip():
        raise InvalidRequestError("The prompt is empty. Say what the agent should do.")
    return text


def read_messages(file: Path) -> Any:
    source, name = (_STDIN, "stdin") if str(file) == "-" else (file, str(file))
    what = "The conversation"
    return parse_json(_read(source, name, what, sizes.CONVERSATION), f"{what} in {name}")


def _read(
    source: Path | int, name: str, what: str = "The prompt", limit: int = sizes.MESSAGE
) -> str:
    try:
        with open(source, "rb", closefd=source != _STDIN) as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {name}: {error.strerror}.") from None
    if len(data) > limit:
        raise TooLargeError(
            f"{what} in {name} is over the limit of {limit // sizes.MIB} MiB. "
            "Pass a reference to the data instead."
        )
    not_text = InvalidRequestError(f"{what} in {name} is not UTF-8 text. Save it as UTF-8.")
    # UTF-16 with no mark would pass for UTF-8.
    if b"\0" in data:
        raise not_text
    try:
        return io.TextIOWrapper(io.BytesIO(data), ENCODING).read().rstrip()
    except UnicodeDecodeError:
        raise not_text from None
