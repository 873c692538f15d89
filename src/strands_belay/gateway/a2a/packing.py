"""Prepares a body for the A2A SDK, which takes tens of microseconds over each JSON value."""

import base64
import json
from typing import Any

from a2a.utils.errors import InvalidParamsError

from strands_belay.a2a.parts import PACKED

SMALL = 2048
"""In bytes. The SDK gets through that much in a few milliseconds."""
MAX_VALUES = 2000


class Packer:
    """Turns each large `data` or `metadata` into one string, which `parts.data_of` reads again."""

    def __init__(self, *, nests_data: bool) -> None:
        self._nests_data = nests_data
        """In version 0.3 of HTTP+JSON, a part's `data` is an object that holds the `data`."""
        self._values = 0

    def pack(self, value: Any, key: str = "", outer: str = "") -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise InvalidParamsError(
                f"The request holds over {MAX_VALUES:,} JSON values outside its data and metadata."
            )
        is_free = key == "metadata" or (key == "data" and self._nests_data == (outer == "data"))
        if is_free and isinstance(value, dict | list):
            text = json.dumps(value, sort_keys=True, separators=(",", ":"))
            is_large = len(text) > SMALL or self._values + len(text) // 2 > MAX_VALUES
            self._values += 0 if is_large else len(text) // 16
            return (
                {PACKED: text} if is_large and (key == "data" or isinstance(value, dict)) else value
            )
        if (outer, key) == ("file", "bytes") and isinstance(value, str):
            _check_base64(value)
        if isinstance(value, dict):
            return {name: self.pack(item, name, key) for name, item in value.items()}
        return [self.pack(item) for item in value] if isinstance(value, list) else value


def _check_base64(text: str) -> None:
    """The SDK reports bad bytes in version 0.3 as its own internal error."""
    try:
        base64.b64decode(text)
    except ValueError:
        raise InvalidParamsError("A file's bytes are not valid base64.") from None
