"""Tells a model what the agents inside one of its tool calls had done when that call was cut short.

`repairs.next_turn` puts this text into stored messages, so a change to it needs a new format.
"""

import json
from collections.abc import Iterator

from strands_belay.contract.journal.messages import blocks_of, call_key, open_tool_uses, text_of
from strands_belay.contract.journal.state import CALL, Checkpoint
from strands_belay.contract.wire import Json

_HEADING = "\n\nBefore that, the agents inside it had done this:"
_MOST_LINES = 50
_LONGEST_VALUE = 300


def calls_under(checkpoint: Checkpoint, scope: str) -> list[str]:
    """The sources of the calls that the code with this key has made."""
    records = checkpoint.agents.items()
    return [source for source, it in records if it.values.get(CALL, {}).get("scope") == scope]


def account_of(checkpoint: Checkpoint, scope: str, *, in_detail: bool = False) -> str:
    """What was done in the calls that are recorded under `scope`. Empty if nothing was.

    Ask for detail only if the tool's hooks will see the text, since they may redact its results.
    """
    made = calls_under(checkpoint, scope)
    sources = [
        source
        for source in checkpoint.agents
        if any(source == it or source.startswith(f"{it}/") for it in made)
    ]
    # A call that answers an interrupt starts with the results for an earlier call's reply.
    firsts = [message for it in sources for message in checkpoint.agents[it].messages[:1]]
    later = {id: result for message in firsts for id, result in _results_in(message).items()}
    lines = [
        f"\n- {source} {deed}"
        for source in sources
        for deed in _deeds(checkpoint, source, later, in_detail)
    ]
    if (left_out := len(lines) - _MOST_LINES) > 0:
        lines = [f"\n- ({left_out} earlier things are left out)", *lines[left_out:]]
    return _HEADING + "".join(lines) if lines else ""


def _deeds(checkpoint: Checkpoint, source: str, later: Json, in_detail: bool) -> Iterator[str]:
    record = checkpoint.agents[source]
    for index, message in enumerate(record.messages):
        # Strands puts metadata on a model's reply. A message without it was part of the prompt.
        if message["role"] != "assistant" or "metadata" not in message:
            continue
        if in_detail and (text := text_of(message).strip()):
            yield f"said {_short(text)}"
        following = record.messages[index + 1 : index + 2]
        results = _results_in(following[0]) if following else later | record.results
        for slot, use in open_tool_uses([message]).items():
            call = f"called {use['name']}" + (f" with {_short(use['input'])}" if in_detail else "")
            if result := results.get(str(use["toolUseId"]) if following else slot):
                ending = "succeeded" if result.get("status") == "success" else "failed"
                detail = f": {_short(result['content'])}" if in_detail else ""
                yield f"{call}, which {ending}{detail}"
            elif call_key(message.get("tracking_id"), slot) in checkpoint.calls:
                yield f"{call}, which was cut short and may have taken effect"


def _results_in(message: Json) -> Json:
    results = (block["toolResult"] for block in blocks_of(message) if "toolResult" in block)
    return {str(result["toolUseId"]): result for result in results}


def _short(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
