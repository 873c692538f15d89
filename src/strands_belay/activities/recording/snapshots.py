"""Keeps the journal's copy of one agent in step with the agent, and restores the agent from it."""

import copy
from typing import Any, cast

from strands import Agent
from strands.types.content import Messages

from strands_belay.activities.compat import internals
from strands_belay.contract import messages, sizes
from strands_belay.contract.entries import Edit
from strands_belay.contract.state import AgentRecord, Checkpoint
from strands_belay.contract.wire import Json, decode, encode, size_of

_STATE = "state."


class SnapshotTracker:
    def __init__(self, agent: Agent, source: str, checkpoint: Checkpoint, *, bounded: bool) -> None:
        self._agent = agent
        self._source = source
        self._work = checkpoint
        self._bounded = bounded
        self._own_prompt = agent.system_prompt_content
        self._seen: list[Any] = []
        """The recorded messages, with bytes as bytes, to compare the agent's with."""
        self._sizes: list[int] = []
        self._values_size = 0

    @property
    def thread(self) -> AgentRecord:
        return self._work.agents.get(self._source) or AgentRecord()

    @property
    def size(self) -> int:
        # Once a message holds the results, they are counted with it.
        results = self.thread.results if messages.open_tool_uses(self._seen) else None
        return sum(self._sizes) + self._values_size + (size_of(results) if results else 0)

    def restore(self, *, resuming: bool) -> bool:
        """Load the record into the agent. True if Strands now expects interrupt responses."""
        thread, agent = self.thread, self._agent
        self._seen = decode(thread.messages)
        self._sizes = [size_of(message) for message in thread.messages]
        if not thread.values:
            # It has never run. A conversation may hold prompts for it that were stopped early.
            agent.messages += decode(thread.messages)
            return False
        values = decode(thread.values)
        agent.messages = decode(thread.messages)
        reply = dict(agent.messages[-1]) if messages.open_tool_uses(agent.messages) else None
        snapshot = agent.take_snapshot(include=["conversation_manager_state"])
        data = snapshot.data
        data["state"] = {
            k.removeprefix(_STATE): v for k, v in values.items() if k.startswith(_STATE)
        }
        data["model_state"] = values.get("model", {})
        data["interrupt_state"] = internals.interrupt_state(
            values.get("interrupts") if resuming else None,
            reply,
            list(decode(thread.results).values()) if resuming else [],
        )
        # A deploy, or another agent in the same conversation, may have another kind of manager.
        if values["manager"].get("__name__") == data["conversation_manager_state"].get("__name__"):
            data["conversation_manager_state"] = values["manager"]
        if "system_prompt" in values:
            data["system_prompt"] = values["system_prompt"]
        agent.load_snapshot(snapshot)
        return bool(data["interrupt_state"]["activated"])

    def take_back_reply(self) -> Json:
        """Remove the last reply, so that it can be played to Strands again."""
        return cast(Json, self._agent.messages.pop())

    def changes(self, steers: list[str]) -> list[Edit]:
        """What has changed since the last call. The caller must add it to the journal."""
        edit: Json = self._changed_values()
        current = cast(list[Json], self._agent.messages)
        if current != self._seen:
            edit["messages"] = self._changed_messages(current)
        return [Edit(source=self._source, steers=steers, **edit)] if edit or steers else []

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
            encoded = encode(item)
            short = messages.abridge(encoded, self.thread, self._work)
            weights.append(size_of(encoded))
            if self._bounded:
                # The prompt and each tool result have been measured as messages of their own.
                sizes.check_message(size_of(short), "A message")
            items.append(short)
            seen.append(copy.deepcopy(item))
        self._seen = messages.patch(self._seen, seen)
        self._sizes = messages.patch(self._sizes, weights)
        return items

    def _changed_values(self) -> Json:
        agent, old = self._agent, self.thread.values
        data = agent.take_snapshot(
            include=["state", "conversation_manager_state", "interrupt_state", "model_state"]
        ).data
        values = {_STATE + key: value for key, value in data["state"].items()}
        values["manager"] = data["conversation_manager_state"]
        if data["model_state"]:
            values["model"] = data["model_state"]
        if interrupts := internals.interrupts_of(data):
            values["interrupts"] = interrupts
        # The factory's own is left out, so that a deploy can change it.
        if agent.system_prompt_content != self._own_prompt:
            values["system_prompt"] = agent.system_prompt_content
        values = encode(values)
        if values == old:
            return {}
        self._values_size = size_of(values)
        put, extend = {}, {}
        for key, value in values.items():
            before = old.get(key)
            if key in old and before == value:
                continue
            if (
                isinstance(before, list)
                and isinstance(value, list)
                and value[: len(before)] == before
            ):
                extend[key] = value[len(before) :]
            else:
                put[key] = value
        return {"put": put, "extend": extend, "drop": [key for key in old if key not in values]}


def add_user_text(conversation: Messages, texts: list[str]) -> None:
    blocks: Any = [{"text": text} for text in texts]
    if conversation and conversation[-1]["role"] == "user":
        conversation[-1]["content"] = [*conversation[-1]["content"], *blocks]
    else:
        conversation.append({"role": "user", "content": blocks})
