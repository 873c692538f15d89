"""Hands JSON to Temporal with its keys in the order that they were written."""

import json
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue


def in_order(value: Any) -> RawValue:
    """Wrap JSON that holds a model's, a tool's or a caller's data, to send it as one payload.

    Temporal's default converter sorts the keys of every dict, so a tool's arguments would change
    order after a move. This is the same `json/plain` payload, unsorted. Codecs and external
    storage still apply to it, and every reader decodes it as usual.
    """
    data = json.dumps(value, separators=(",", ":")).encode()
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))
