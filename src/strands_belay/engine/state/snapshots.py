"""Keeps the journal's record of one agent in step with the agent, and restores it from there."""

import copy
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from strands import Agent

from strands_belay.contract import sizes
from strands_belay.contract.journal import messages
from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.state import CALL, AgentRecord
from strands_belay.contract.wire import Json, decode, encode, is_same, size_of
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.state.agent_values import AgentValues

_KEPT = "kept"
"""The slices of the base that come before the recorded messages."""


class SnapshotTracker:
    def __init__(
        self,
        agent: Agent,
        source: str,
        attempt: Attempt,
        base: list[Any] | None = None,
        *,
        is_over: bool = False,
    ) -> None:
        """`base` holds messages that every attempt builds the same, so the record refers to them.

        With `is_over`, the agent is only restored, and nothing more will be recorded.
        """
        for message in base or ():
            message.setdefault("tracking_id", str(uuid.uuid4()))
        self._copy: Callable[[list[Any]], list[Any]] = list if is_over else copy.deepcopy
        self._base = None if base is None else self._copy(base)
        self.values = AgentValues(agent)
        self.agent = agent
        self._source = source
        self._attempt = attempt
        self._own_messages = list(agent.messages)
        self._seen: list[Any] = []
        """The recorded messages, decoded, to compare the agent's with."""
        self._sizes: list[int] = []
        self._value_sizes: dict[str, int] = {}
        self._values_read: Json = {}

    @property
    def record(self) -> AgentRecord:
        return self._attempt.state.checkpoint.agents.get(self._source) or AgentRecord()

    @property
    def size(self) -> int:
        # Once a message holds the results, they are counted with it.
        results = self.record.results if messages.open_tool_uses(self._seen) else None
        stored = sum(self._sizes) + sum(self._value_sizes.values())
        return stored + (size_of(dict(results)) if results else 0)

    def has_recorded(self, reply: Any) -> bool:
        return bool(self._seen) and self._seen[-1].get("tracking_id") == reply.get("tracking_id")

    def restore(self) -> None:
        """Load the record into the agent, except for the progress of an unfinished invocation."""
        record, agent = self.record, self.agent
        self._seen = decode(record.messages)
        self._sizes = [size_of(message) for message in record.messages]
        self._value_sizes = {key: size_of(value) for key, value in record.values.items()}
        if "manager" in record.values:
            kept = self._copy(messages.patch(self._base or [], record.values.get(_KEPT, [])))
            if self._base is None:
                agent.messages = []  # A factory may give every agent the same list.
            agent.messages[:] = [*kept, *decode(record.messages)]
            self.values.load(record.values)
        elif record.messages:
            # It has never run, but its conversation holds prompts that were stopped early.
            agent.messages = [*self._own_messages, *decode(record.messages)]

    def changes(
        self, progress: Json, extra_messages: Sequence[Any] = (), steers: Sequence[str] = ()
    ) -> list[Edit]:
        """What has changed since the last call. The caller must add it to the journal.

        This runs the app's code, such as a conversation manager's, so the lock must not be held.
        """
        values = self.values.read(self.record.values)
        values |= {key: encode(value, exact=True) for key, value in progress.items()}
        current: list[Any] = [*self.agent.messages, *extra_messages]
        if self._base:
            values[_KEPT], current = _split(self._base, current)
        edit: Json = self._changed_values(values)
        self._check_tool_inputs(current)
        if current != self._seen:
            edit["messages"] = self._changed_messages(current)
        return [Edit(source=self._source, steers=list(steers), **edit)] if edit or steers else []

    def _check_tool_inputs(self, current: list[Any]) -> None:
        """A hook can turn a tool's argument 1 into 1.0, or reorder its keys, which `==` misses."""
        last = len(self._seen) - 1
        if 0 <= last < len(current) and (uses := messages.open_tool_uses(self._seen)):
            same_reply = self.has_recorded(current[last])
            if same_reply and not is_same(uses, messages.open_tool_uses([current[last]])):
                self._seen[last] = {**self._seen[last], "outdated": True}

    def _changed_messages(self, current: list[Json]) -> list[Any]:
        items: list[Any] = []
        seen: list[Any] = []
        weights: list[Any] = []
        for item in messages.diff(self._seen, current):
            if isinstance(item, list):
                items.append(item)
                seen.append(item)
                weights.append(item)
                continue
            encoded = encode(item, exact=True)
            short = messages.abridge(encoded, self.record, self._attempt.state.checkpoint)
            weights.append(size_of(encoded))
            if self._attempt.has_size_limits:
                # The prompt and each tool result have been measured as messages of their own.
                sizes.check_message(size_of(short), "A message")
            items.append(short)
            seen.append(copy.deepcopy(item))
        self._seen = messages.patch(self._seen, seen)
        self._sizes = messages.patch(self._sizes, weights)
        return items

    def _changed_values(self, values: Json) -> Json:
        old, put, extend = self.record.values, {}, {}
        for key, value in values.items():
            before = old.get(key)
            # An unchanged `agent.state` is read as the very same objects, which need no comparing.
            if key in old and (value is self._values_read.get(key, old) or is_same(before, value)):
                continue
            self._value_sizes[key] = size_of(value)
            lists = isinstance(before, list) and isinstance(value, list)
            if lists and is_same(value[: len(old[key])], before):
                extend[key] = value[len(old[key]) :]
            else:
                put[key] = value
        self._values_read = values
        drop = [key for key in old if key not in values and key.partition(".")[0] != CALL]
        for key in drop:
            self._value_sizes.pop(key, None)
        return {"put": put, "extend": extend, "drop": drop} if put or extend or drop else {}


def _split(base: list[Any], current: list[Any]) -> tuple[list[Any], list[Any]]:
    """The slices of `base` that `current` starts with, and the rest of it."""
    # The last message is always recorded, because entries refer to it.
    items = messages.diff(base, current[:-1])
    slices = list(itertools.takewhile(lambda item: isinstance(item, list), items))
    return slices, current[sum(end - start for start, end in slices) :]
