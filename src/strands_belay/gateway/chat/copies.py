"""Tells a client that cut its list to edit from one that never had the turns which it lacks.

Both send the same thing: a shorter list, and a new message. But each tab holds its own copy of the
chat, which the id of its first user message names. A load makes that id unique and notes in it
which turn was the newest, and each turn records the copy that sent it. So a copy has seen a turn
if it loaded or sent it.
"""

import hashlib
import re
import secrets
from typing import Any

from strands_belay.contract.wire import Json, to_bytes
from strands_belay.gateway.chat.view import PREFIX

_LOAD = re.compile(r"~([0-9a-f]{10})[0-9a-f]{10}$")


def name_the_copy(messages: list[Json], newest_run: str) -> None:
    if first := next((it for it in messages if it["role"] == "user"), None):
        first["id"] += f"~{digest(newest_run)}{secrets.token_hex(5)}"


def is_loaded_from(message_id: str, run_id: str) -> bool:
    """Whether the gateway gave that id to the prompt of that run."""
    return PREFIX + run_id in (message_id, _LOAD.sub("", message_id))


def has_loaded(copy: str, newest_run: str) -> bool:
    return (load := _LOAD.search(copy)) is not None and load[1] == digest(newest_run)


def context_for(copy: str) -> Json:
    return {"chat": {"copy": digest(copy)}}


def has_sent(copy: str, context: Any) -> bool:
    return isinstance(context, dict) and context.get("chat") == context_for(copy)["chat"]


def digest(*parts: str, size: int = 10) -> str:
    return hashlib.sha256(to_bytes(parts)).hexdigest()[:size]
