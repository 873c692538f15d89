"""Size limits, and the errors for going past them."""

import math

from strands_belay.contract.errors import TooLargeError

KIB = 1024
MIB = 1024 * KIB

MESSAGE = 10 * MIB
CONVERSATION = 20 * MIB
# The same for a turn that has earlier turns, whose messages are not in its own history.
CONVERSATION_IN_LOG = 32 * MIB
# A context, a steer or an answer. These ride in payloads that are never split.
NOTE = 64 * KIB
# The files that one run holds as bytes. They are in its history, which a step cannot roll over.
FILES = 20 * MIB
MAX_FILES = 200
# The most that goes into one payload. JSON escapes can triple it, and Temporal stops at 2 MB.
INLINE = 256 * KIB

_STORAGE = "or configure ExternalStorage on Temporal's data converter"


def check_message(size: int, what: str) -> None:
    if size > MESSAGE:
        raise TooLargeError(
            f"{what} is {describe(size, MESSAGE)} a message. "
            f"Pass a reference to the data instead, {_STORAGE}."
        )


def check_conversation(size: int, limit: int = CONVERSATION) -> None:
    if size > limit:
        raise TooLargeError(
            f"The live conversation is {describe(size, limit)}. "
            "Give the agent a conversation manager that trims it "
            f"on every step, {_STORAGE}."
        )


def check_note(size: int, what: str) -> None:
    if size > NOTE:
        raise TooLargeError(f"{what} is {describe(size, NOTE)}. Put large input in a prompt.")


def describe(size: int, limit: int) -> str:
    """The size is rounded up, so that it never reads the same as the limit."""
    if limit < MIB:
        return f"{math.ceil(size / KIB)} KiB, over the limit of {limit // KIB} KiB"
    return f"{math.ceil(10 * size / MIB) / 10} MiB, over the limit of {limit // MIB} MiB"
