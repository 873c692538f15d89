"""Splits entries that exceed Temporal's payload limit into chunks, and joins them again."""

import base64
import hashlib
import json
import zlib

from strands_belay.contract import sizes
from strands_belay.contract.journal.entries import Chunk, Unpack
from strands_belay.contract.wire import Json, to_bytes

# Just under the size at which Temporal starts to warn.
_CHUNK = 480 * sizes.KIB


def pack(entries: list[Json]) -> tuple[list[Chunk], list[Json], int]:
    """The chunks to send first, the entries to send in place of `entries`, and their size."""
    raw = to_bytes(entries)
    if len(raw) <= sizes.INLINE:
        return [], entries, len(raw)
    # Compression wins back what base64 costs, so the chunks are at worst as large as the JSON.
    data = base64.b64encode(zlib.compress(raw, 1)).decode()
    key = hashlib.sha256(raw).hexdigest()[:24]
    parts = [
        Chunk(key=key, index=index, data=data[start : start + _CHUNK])
        for index, start in enumerate(range(0, len(data), _CHUNK))
    ]
    return parts, [Unpack(key=key, count=len(parts)).wire()], len(data)


def unpack(parts: dict[int, str], count: int) -> list[Json]:
    data = "".join(parts[index] for index in range(count))
    entries: list[Json] = json.loads(zlib.decompress(base64.b64decode(data)))
    return entries
