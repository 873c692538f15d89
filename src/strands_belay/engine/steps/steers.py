"""Puts a person's steers into an agent's messages, in a form that its provider accepts."""

from typing import Any

from strands_belay.contract.journal.messages import blocks_of
from strands_belay.engine.steps.invocation import AgentInvocation

_LABEL = "The user wrote this while the tool ran:\n"


def deliver(invocation: AgentInvocation) -> None:
    """Add the unread steers to the last user message. Call it with the attempt's lock held."""
    taken, conversation = invocation.tree.steers_taken, invocation.agent.messages
    unread = {id: text for id, text in invocation.attempt.state.steers.items() if id not in taken}
    if not (unread and invocation.recorded):
        return
    taken.update(unread)
    invocation.unrecorded_steers += unread
    blocks: Any = [{"text": text} for text in unread.values()]
    if conversation and conversation[-1]["role"] == "user":
        blocks = [*blocks_of(conversation[-1]), *blocks]
        conversation[-1]["content"] = blocks
    else:
        conversation.append({"role": "user", "content": blocks})


def has_text_beside_results(conversation: list[Any]) -> bool:
    return any(_is_mixed(message) for message in conversation)


def inside_results(conversation: list[Any]) -> list[Any]:
    """Move text into the tool result beside it. Llama on Bedrock refuses a message with both."""
    return [_merged(message) if _is_mixed(message) else message for message in conversation]


def _is_mixed(message: Any) -> bool:
    return {"text", "toolResult"} <= {kind for block in blocks_of(message) for kind in block}


def _merged(message: Any) -> Any:
    blocks = [block for block in blocks_of(message) if "text" not in block]
    texts = [{"text": _LABEL + block["text"]} for block in blocks_of(message) if "text" in block]
    last = max(index for index, block in enumerate(blocks) if "toolResult" in block)
    result = blocks[last]["toolResult"]
    blocks[last] = {"toolResult": {**result, "content": [*result["content"], *texts]}}
    return {**message, "content": blocks}
