"""The rules that providers apply to a conversation. Each gives a complaint, or nothing.

A dialect reads a request into `Message`s and lists the rules of its provider.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise


@dataclass
class Message:
    role: str
    """`user` or `assistant`. Tool results are the user's."""
    blocks: list[tuple[str, str]]
    """Each is `("text", text)`, `("use", id)`, `("result", id)` or `("other", "")`."""

    def all(self, kind):
        return [value for found, value in self.blocks if found == kind]


def merged(messages):
    """Providers that accept two messages in a row from one role read them as one."""
    joined = []
    for message in messages:
        if joined and joined[-1].role == message.role:
            joined[-1].blocks += message.blocks
        else:
            joined.append(Message(message.role, list(message.blocks)))
    return joined


def not_empty(messages):
    if not messages or not all(message.blocks for message in messages):
        return "A request needs a message, and a message needs content."


def no_blank_text(messages):
    if not all(text.strip() for message in messages for text in message.all("text")):
        return "Text content blocks must contain non-whitespace text."


def starts_with_the_user(messages):
    if messages[0].role != "user":
        return "A conversation must start with a user message."


def ends_with_the_user(messages):
    if messages[-1].role != "user":
        return "This model does not support prefill. The conversation must end with a user message."


def roles_alternate(messages):
    if any(before.role == after.role for before, after in pairwise(messages)):
        return "A conversation must alternate between user and assistant roles."


def unique_ids(messages):
    counts = Counter(id for message in messages for id in message.all("use"))
    if repeated := [id for id, count in counts.items() if count > 1]:
        return f"Tool use ids must be unique: {repeated}."


def results_follow_uses(messages):
    """Each use has one result, and nothing comes between the uses and their results."""
    nothing = Message("user", [])
    for before, after in pairwise([nothing, *merged(messages), nothing]):
        uses, results = sorted(before.all("use")), sorted(after.all("result"))
        if uses != results:
            return f"The tool uses {uses} are followed by the results {results}."
        if any(kind != "result" for kind, _ in after.blocks[: len(results)]):
            return f"The results {results} must come immediately after their tool uses."


def uses_and_results_match(messages):
    """The Responses API matches them by id, wherever they are."""
    uses, results = ({id for it in messages for id in it.all(kind)} for kind in ("use", "result"))
    if uses - results:
        return f"No tool output found for function call {min(uses - results)}."
    if results - uses:
        return f"No tool call found for function call output with call_id {min(results - uses)}."


def results_have_their_own_message(messages):
    """Gemini wants all the results of one reply in one message, with nothing else."""
    for before, after in pairwise(messages):
        if before.all("use") and len(after.blocks) != len(before.all("use")):
            return "The number of function response parts must equal that of function call parts."


def uses_follow_the_user(messages):
    for before, after in pairwise([Message("assistant", []), *messages]):
        if after.all("use") and before.role != "user":
            return "A function call turn must come immediately after a user turn."


def results_have_their_own_turn(messages):
    # Strands looks for these words, and then tries again with a message of its own in between.
    if any(0 < len(turn.all("result")) < len(turn.blocks) for turn in merged(messages)):
        return "Conversation blocks and tool result blocks cannot be provided in the same turn."
