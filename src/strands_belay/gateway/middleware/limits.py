"""How large and how deep a body or a WebSocket message may be."""

import asyncio
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import TypeVar

from strands_belay.contract.errors import InvalidRequestError, TooLargeError
from strands_belay.contract.sizes import KIB, MIB

# Room for the largest prompt even when the sender escapes every character, which can triple it.
MAX_BODY = 32 * MIB
MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_BRACKET = re.compile(r"[\[\]{}]")
_LARGE = 32 * KIB
# With one thread, large bodies take turns, and the event loop has one rival for the interpreter.
_large_bodies = ThreadPoolExecutor(1, "belay-large-bodies")

T = TypeVar("T")


async def aside(size: int, work: Callable[[], T]) -> T:
    """Do `work` on a body of `size` bytes, away from the event loop if that is large."""
    if size <= _LARGE:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_large_bodies, work)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(
            f"The request is over the gateway's limit of {limit:,} bytes. "
            "Pass a reference to the data instead."
        )


def check_shape(document: bytes) -> None:
    """Refuse JSON that would exhaust a parser's stack or memory, without parsing it."""
    try:
        # Read it as `json.loads` will, or another encoding could hide its brackets.
        text = document.decode(json.detect_encoding(document), "surrogatepass")
    except UnicodeDecodeError as error:
        raise InvalidRequestError(f"The request is not UTF-8, at byte {error.start}.") from None
    # A member of an object has up to four quotes. Past that many, the rest counts as unquoted.
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * MAX_VALUES)
    unquoted = "".join(pieces[::2])
    if sum(map(unquoted.count, ",[{")) > MAX_VALUES:
        raise TooLargeError(
            f"The request holds over {MAX_VALUES:,} JSON values. Send bulk data as text or a file."
        )
    steps = (1 if bracket[0] in "[{" else -1 for bracket in _BRACKET.finditer(unquoted))
    for depth in accumulate(steps):
        if depth > MAX_DEPTH:
            raise InvalidRequestError(f"The JSON is nested over {MAX_DEPTH} levels. Flatten it.")
        if depth <= 0:
            # A parser stops here too.
            return
