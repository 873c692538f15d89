"""Reads the signals between Belay's own parts, in the same way for a workflow and its readers.

A signal cannot be refused, and stays in history. One that is malformed must therefore be ignored.
"""

import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

from strands_belay.contract.journal import chunks
from strands_belay.contract.journal.entries import (
    Answer,
    Chunk,
    Entry,
    LoadedCheckpoint,
    Pin,
    SetWebhook,
    Steer,
    Unpack,
    Upload,
    Wake,
)
from strands_belay.contract.journal.state import State
from strands_belay.contract.protocol import Verdict
from strands_belay.contract.requests.request import Request
from strands_belay.contract.wire import Wire

W = TypeVar("W", bound=Wire)


def read(kind: type[W], args: Sequence[Any]) -> W | None:
    """The signal's one argument as a `kind`, or None if it is anything else."""
    try:
        [value] = args
        if (tag := getattr(kind, "tag", None)) and value["t"] != tag:
            return None
        return kind.model_validate(value)
    except (KeyError, TypeError, ValueError):
        return None


def read_part(state: State, args: Sequence[Any]) -> Chunk | Unpack | None:
    """The entry in a run's `belay.part` signal: a chunk, or the end of a prompt or an answer."""
    if chunk := read(Chunk, args):
        return chunk
    unpack = read(Unpack, args)
    return unpack if unpack and _holds_an_upload(state, unpack) else None


def read_delivery(args: Sequence[Any]) -> Answer | Steer | SetWebhook | Wake | Pin | None:
    """The entry in a `belay.deliver` signal. Its sender has checked it as an update would."""
    of_people = read(Answer, args) or read(Steer, args) or read(SetWebhook, args)
    return of_people or read(Wake, args) or read(Pin, args)


def entries_of(verdict: Verdict, state: State) -> list[Entry]:
    """What a run folds when its conversation gives it the turn."""
    base = verdict.base
    if not verdict.gives_the_turn or base is None or state.resumes or state.segment:
        return []
    return [base, LoadedCheckpoint(steers=base.steers)]


def _holds_an_upload(state: State, unpack: Unpack) -> bool:
    try:
        entries = chunks.unpack(state.parts[unpack.key], unpack.count)
        if (upload := read(Upload, entries)) is None:
            return read(Answer, entries) is not None
        Request(agent="any", prompt=upload.prompt)
    except (KeyError, ValueError, RecursionError, zlib.error):
        return False
    return True
