"""How far one invocation of an agent has got, beyond what its messages show.

It is recorded with the agent's values, under keys that go when the invocation ends.
"""

from dataclasses import dataclass, field
from typing import Any

from strands import Agent

from strands_belay.contract.journal import messages
from strands_belay.contract.journal.state import REFUSED, AgentRecord
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.internals import goal_loop, interrupts
from strands_belay.engine.internals.agent_internals import EventLoop
from strands_belay.engine.state.hook_log import Fired

_HOOKS, _CHOICES = "invocation.hooks.", "invocation.choice."
_LOOP, _USAGE = "invocation.loop", "invocation.usage"
_DETACHED, _GOAL = "invocation.detached", "invocation.goal"
_ATTEMPT_COUNT, _RAISED = "invocation.attempt_count", "invocation.raised."
_INTERRUPTS = "interrupts"


@dataclass
class InvocationProgress:
    agent: Agent
    hooks: dict[str, Fired] = field(default_factory=dict)
    """The hooks that have fired, for each event whose counterpart has not come yet."""
    choices: dict[str, Json] = field(default_factory=dict)
    """By slot: the tool use or the tool that hooks put in the place of the model's."""
    raised: dict[str, list[str]] = field(default_factory=dict)
    """By slot: the ids of the interrupts that the call has raised in this batch of tools."""
    hooks_of_last_pass: Fired = field(default_factory=dict)
    """Those that began the invocation before a hook resumed it. What they set up is still there."""
    reply: Any = None
    """The reply whose tools are being run."""
    refused: bool = False
    """The model's provider refused the last request, and would refuse it again."""
    attempt_count: int = 1
    """Strands' number for the next model call. It is above 1 when a hook has asked for a retry."""
    loop: EventLoop | None = None
    _saved: Json = field(default_factory=dict)

    def save(
        self, record: AgentRecord, *, with_usage: bool, with_cancel_signal: bool
    ) -> tuple[Json, list[Any]]:
        """The values to record, and the open reply if it is not the agent's last message.

        That happens when a tool changes the messages, or a stateful model has them cleared.
        """
        values: Json = {_HOOKS + key: fired for key, fired in self.hooks.items()}
        values |= {_CHOICES + slot: choice for slot, choice in self.choices.items()}
        values |= {_RAISED + slot: ids for slot, ids in self.raised.items()}
        if self.refused:
            values[REFUSED] = True
        # Only an orderly move keeps it, so that a run that has failed gets all its retries again.
        if with_usage and self.attempt_count > 1:
            values[_ATTEMPT_COUNT] = self.attempt_count
        if self.loop:
            if loop := self.loop.save(with_cancel_signal=with_cancel_signal):
                values[_LOOP] = loop
            if goal := goal_loop.save(self.agent):
                values[_GOAL] = goal
            # Usage changes on every step, so it is left to orderly moves unless a limit needs it.
            if with_usage or self.loop.has_limits:
                lifetime = dict(self.agent.event_loop_metrics.accumulated_usage)
                self._saved[_USAGE] = [self.loop.save_usage(), lifetime]
        values |= self._saved
        pending = interrupts.pending_tools(self.agent)
        if saved := interrupts.save(self.agent):
            values[_INTERRUPTS] = saved
            if pending:
                saved["done"] = [_slot_or_result(result, record) for result in pending[1]]
        reply = self.reply or (pending[0] if pending else None)
        if reply is None or _ends_with(self.agent.messages, reply):
            return values, []
        return values | {_DETACHED: True}, [reply]

    def load(self, record: AgentRecord) -> None:
        """Put an agent whose messages and values are restored back inside its invocation."""
        values = {key: decode(value) for key, value in record.values.items()}
        self.hooks = _with_prefix(values, _HOOKS)
        self.choices = _with_prefix(values, _CHOICES)
        self.raised = _with_prefix(values, _RAISED)
        self.attempt_count = values.get(_ATTEMPT_COUNT, 1)
        later = (_LOOP, _USAGE, _DETACHED, _GOAL)
        self._saved = {key: values[key] for key in later if key in values}
        saved, pending = values.get(_INTERRUPTS), None
        if saved and saved["active"] and messages.open_tool_uses(self.agent.messages):
            # Format 1 did not note which results came before the interrupt.
            done = saved.get("done", list(record.results))
            results = [decode(record.results[it]) if isinstance(it, str) else it for it in done]
            pending = (self.agent.messages[-1], results)
            self.detach_reply()
        interrupts.load(self.agent, saved, pending)

    def enter_loop(self, loop: EventLoop) -> None:
        self.loop = loop
        loop.load(self._saved.pop(_LOOP, {}))
        if goal := self._saved.pop(_GOAL, None):
            goal_loop.load(self.agent, goal)
        if usage := self._saved.pop(_USAGE, None):
            loop.load_usage(usage[0])
            self.agent.event_loop_metrics.accumulated_usage.update(usage[1])

    def detach_reply(self) -> None:
        """Take the open reply out of the messages again, if it was not there when recorded."""
        if self._saved.pop(_DETACHED, None):
            self.agent.messages.pop()

    def end_batch(self) -> None:
        self.hooks = {key: fired for key, fired in self.hooks.items() if key == "invocation"}
        self.choices, self.raised, self.reply = {}, {}, None

    def end_pass(self) -> None:
        """Strands forgets all this when an invocation ends, or pauses on an interrupt."""
        self.end_batch()
        self.hooks_of_last_pass = self.hooks.pop("invocation", {})
        self.attempt_count, self.loop, self._saved = 1, None, {}


def _slot_or_result(result: Any, record: AgentRecord) -> Any:
    encoded = encode(result, exact=True)
    return next((slot for slot, known in record.results.items() if known == encoded), result)


def _ends_with(conversation: list[Any], reply: Any) -> bool:
    return bool(conversation) and conversation[-1].get("tracking_id") == reply.get("tracking_id")


def _with_prefix(values: Json, prefix: str) -> Json:
    return {key.removeprefix(prefix): it for key, it in values.items() if key.startswith(prefix)}
