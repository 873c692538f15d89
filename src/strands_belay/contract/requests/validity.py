"""Checks that messages which a caller sent are a conversation that an agent can take up."""

from typing import Any

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.wire import Json, decode

BLOCK_KINDS = frozenset(
    {
        *("audio", "cachePoint", "citationsContent", "document", "guardContent", "image"),
        *("injected", "offloaded", "reasoningContent", "searchResult", "summary", "text"),
        *("toolResult", "toolUse", "video"),
    }
)
"""The keys of a Strands content block."""
_MEDIA = ("audio", "document", "image", "video")


def read_import(messages: Any) -> list[Json]:
    """The past of a new conversation, with its bytes decoded."""
    try:
        check_messages(messages, strict=True)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"Invalid import: {error}.") from None
    return list(decode(messages))


def check_messages(messages: Any, *, strict: bool = False) -> None:
    """Raise `InvalidRequestError` with the position of the first bad message, counted from 0.

    `strict` also refuses what only some providers do. A bad prompt fails one run, but a bad import
    would fail every turn.
    """
    if not isinstance(messages, list):
        raise InvalidRequestError("messages must be a list of Strands messages")
    unanswered: list[str] = []
    for position, message in enumerate(messages):
        try:
            unanswered = _check_message(message, unanswered, is_first=position == 0)
            if strict:
                _check_for_every_provider(message, messages[position - 1] if position else None)
        except ValueError as error:
            raise InvalidRequestError(f"messages[{position}] {error}") from None
    if unanswered:
        raise InvalidRequestError(f"messages[{len(messages) - 1}] has a tool use with no result")


def _check_message(message: Any, unanswered: list[str], *, is_first: bool) -> list[str]:
    """Return the ids of the tool uses that the next message must answer."""
    if not isinstance(message, dict) or message.get("role") not in ("user", "assistant"):
        raise ValueError("must be an object whose role is 'user' or 'assistant'")
    role, blocks = message["role"], message.get("content")
    if is_first and role != "user":
        raise ValueError("must be the user's, because it is the first")
    if not (isinstance(blocks, list) and blocks and all(isinstance(b, dict) and b for b in blocks)):
        raise ValueError('must have a list of content blocks, such as [{"text": "Hi"}]')
    if not all(isinstance(block.get("text", ""), str) for block in blocks):
        raise ValueError("has a text block that holds no string")
    try:
        decode(message)
    except (TypeError, ValueError):
        raise ValueError("has a $base64 value that is not valid base64") from None
    uses = _ids(blocks, "toolUse", {"toolUseId": str, "name": str, "input": object})
    results = _ids(blocks, "toolResult", {"toolUseId": str, "content": list})
    if uses if role == "user" else results:
        raise ValueError(f"is the {role}'s, so it cannot hold a tool {'use' if uses else 'result'}")
    if sorted(results) != sorted(unanswered):
        raise ValueError("must hold one result for each tool use in the message before it")
    return uses


def _check_for_every_provider(message: Json, before: Json | None) -> None:
    blocks = message["content"]
    if any(BLOCK_KINDS.isdisjoint(block) for block in blocks):
        raise ValueError('has a block that is not in Strands\' format, such as {"text": "Hi"}')
    if all(set(block) == {"text"} and not block["text"].strip() for block in blocks):
        raise ValueError("is empty")
    results = [block["toolResult"] for block in blocks if "toolResult" in block]
    for result in results:
        if result.get("status") not in ("success", "error"):
            raise ValueError("has a toolResult whose status is not 'success' or 'error'")
        if not all(isinstance(block, dict) and block for block in result["content"]):
            raise ValueError("has a toolResult whose content is not a list of blocks")
    for block in [*blocks, *(block for result in results for block in result["content"])]:
        for kind in _MEDIA:
            if kind in block:
                _check_media(kind, block[kind])
    # A turn that ends in structured output ends with a tool result, and the next prompt follows.
    follows_results = before and any("toolResult" in block for block in before["content"])
    if before and before["role"] == message["role"] and not follows_results:
        raise ValueError(f"is the {message['role']}'s, like the one before it; merge the two")


def _check_media(kind: str, media: Any) -> None:
    if not (
        isinstance(media, dict) and "format" in media and isinstance(media.get("source"), dict)
    ):
        raise ValueError(f"has a block of the kind {kind!r} with no format or no source")
    if not isinstance(decode(media["source"].get("bytes", b"")), bytes):
        raise ValueError(
            f'has {kind} bytes that are not bytes. In JSON, write {{"$base64": "..."}}'
        )


def _ids(blocks: list[Json], kind: str, fields: dict[str, type]) -> list[str]:
    found = [block[kind] for block in blocks if kind in block]
    for it in found:
        whole = isinstance(it, dict) and all(name in it for name in fields)
        if not whole or not all(isinstance(it[name], type_) for name, type_ in fields.items()):
            raise ValueError(f"has a {kind} without a valid {', '.join(fields)}")
    return [it["toolUseId"] for it in found]
