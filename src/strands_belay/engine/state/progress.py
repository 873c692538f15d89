"""How far one invocation of an agent has got, beyond what its messages show.

It is recorded with the agent's values, under keys that go when the invocation ends.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from strands import Agent

from strands_belay.contract.journal import messages
from strands_belay.contract.journal.state import AgentRecord
from strands_belay.contract.journal.values import Values
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.internals import goal_loop, interrupts
from strands_belay.engine.internals.agent_internals import EventLoop
from strands_belay.engine.state import metrics
from strands_belay.engine.state.held import variables
from strands_belay.engine.state.held.data import held_by
from strands_belay.engine.state.hook_log import Fired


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
    back_off: Json | None = None
    """When the failed model call may be made again, and the retry strategy's count of failures."""
    loop: EventLoop | None = None
    ending: Json | None = None
    """See `Values.ending`."""
    is_managed: bool = False
    """See `Values.is_managed`."""
    _saved: Values = field(default_factory=Values)
    """What was loaded, and waits for Strands to enter its loop."""
    _context: Context = field(default_factory=copy_context)
    """The context variables as the invocation found them."""
    _task: asyncio.Task[Any] | None = None
    _set: Json = field(default_factory=dict)
    """Those that have been set since, as `Values.variables` has them."""
    _lost: Json = field(default_factory=dict)
    """The same for those that an earlier pass set, and that only a hook can set again."""

    def save(
        self, record: AgentRecord, *, with_usage: bool, belay_cancels: Callable[[], bool]
    ) -> tuple[Json, list[Any]]:
        """The values to record, and the open reply if it is not the agent's last message.

        That happens when a tool changes the messages, or a stateful model has them cleared.
        """
        values = Values()
        values.fired_hooks, values.choices, values.raised = self.hooks, self.choices, self.raised
        values.is_refused, values.is_managed = self.refused, self.is_managed
        values.back_off, values.ending = self.back_off, self.ending
        if self.attempt_count > 1:
            values.attempt_count = self.attempt_count
        if self.loop:
            values.loop = self.loop.save(belay_cancels=belay_cancels)
            values.is_in_a_cycle = True
            # A sub-agent adds its tokens too. A new turn alone is worth a write only to a limit.
            tokens = self._saved.usage[0]["totalTokens"] if self._saved.usage else 0
            if with_usage or self.loop.has_limits or self.loop.tokens != tokens:
                self._saved.usage = [self.loop.save_usage()]
        values.stored |= self._saved.stored
        pending = interrupts.pending_tools(self.agent)
        values.interrupts = saved = interrupts.save(self.agent)
        # Once the invocation has ended, its record must have none of these keys.
        if self.loop or (saved and saved["active"]):
            values.variables = self.variables() or values.variables
        if saved and pending:
            saved["done"] = [_slot_or_result(result, record) for result in pending[1]]
        reply = self.reply or (pending[0] if pending else None)
        if reply is None or _ends_with(self.agent.messages, reply):
            return values.stored, []
        values.is_detached = True
        return values.stored, [reply]

    def load(self, record: AgentRecord) -> None:
        """Put an agent whose messages and values are restored back inside its invocation."""
        values = Values({key: decode(value) for key, value in record.values.items()})
        self.hooks, self.choices, self.raised = values.fired_hooks, values.choices, values.raised
        self.attempt_count, self.back_off = values.attempt_count or 1, values.back_off
        self.ending, self.is_managed = values.ending, bool(values.is_managed)
        self._saved = later = Values()
        later.loop, later.usage, later.goal = values.loop, values.usage, values.goal
        later.is_detached, later.variables = values.is_detached, values.variables
        later.is_in_a_cycle = values.is_in_a_cycle
        saved, pending = values.interrupts, None
        if saved and saved["active"] and messages.open_tool_uses(self.agent.messages):
            # Format 1 did not note which results came before the interrupt.
            done = saved.get("done", list(record.results))
            results = [decode(record.results[it]) if isinstance(it, str) else it for it in done]
            pending = (self.agent.messages[-1], results)
            self.detach_reply()
        interrupts.load(self.agent, saved, pending)

    def resume_from_an_interrupt(self) -> None:
        """The answers begin a new pass, whose first hooks see the variables and may change them."""
        if self._saved.variables and not self._saved.is_in_a_cycle:
            self._set, self._saved.variables = self._saved.variables, None
            missing = variables.set_again(self._set.get("stored", {}))
            lost = [*missing, *self._set.get("lost", ())]
            self._lost = {"lost": lost, "checksums": self._set.get("checksums", {})} if lost else {}

    def enter_loop(self, loop: EventLoop) -> None:
        self.loop, saved = loop, self._saved
        loop.load(saved.loop or {})
        if saved.goal:
            goal_loop.load(self.agent, saved.goal)
        if saved.usage:
            loop.load_usage(saved.usage[0], repeats_a_cycle=not self.ending)
            self.agent.event_loop_metrics.accumulated_usage.update(*saved.usage[1:])
            saved.usage = saved.usage[:1]
        if saved.is_in_a_cycle or self.ending:
            totals = self.agent.event_loop_metrics
            metrics.continue_the_invocation(totals, repeats_a_cycle=not self.ending)
        self._task = asyncio.current_task()
        self._set_variables_again(saved.variables or self._lost)
        self._lost = {}
        saved.loop = saved.goal = saved.variables = saved.is_in_a_cycle = None

    def variables(self) -> Json:
        """A tool call has a task of its own, whose variables are not the invocation's."""
        if (held := held_by(self.agent.hooks)) and self._is_in_its_task():
            stored, lost = variables.changed_since(self._context, held.is_withheld)
            checksums = variables.checksums(lost, held.is_withheld)
            parts = {"stored": stored, "lost": list(lost), "checksums": checksums}
            self._set = {key: it for key, it in parts.items() if it}
        return self._set

    def _is_in_its_task(self) -> bool:
        try:
            return asyncio.current_task() is self._task
        except RuntimeError:
            return False

    def _set_variables_again(self, saved: Json) -> None:
        if saved and (held := held_by(self.agent.hooks)):
            held.look()
            missing = variables.set_again(saved.get("stored", {}))
            now = self.variables()
            missing += [it for it in saved.get("lost", ()) if it not in now.get("lost", ())]
            # A hook has set these again, but without what the run had since put inside them.
            before, after = saved.get("checksums", {}), now.get("checksums", {})
            held.report_dropped(*missing, *(it for it in before if before[it] != after.get(it)))

    def replay(self, reply: Json) -> None:
        """Strands is to get this recorded reply again, in the cycle that first gave it."""
        if self.agent.event_loop_metrics.agent_invocations:
            metrics.take_back(self.agent.event_loop_metrics, reply)
            self._saved.is_in_a_cycle = True

    def detach_reply(self) -> None:
        """Take the open reply out of the messages again, if it was not there when recorded."""
        if self._saved.is_detached:
            self._saved.is_detached = False
            self.agent.messages.pop()

    def end_batch(self) -> None:
        self.hooks = {key: fired for key, fired in self.hooks.items() if key == "invocation"}
        self.choices, self.raised, self.reply = {}, {}, None

    def end_pass(self) -> None:
        """Strands forgets all this when an invocation ends, or pauses on an interrupt."""
        self.end_batch()
        self.hooks_of_last_pass, self.is_managed = self.hooks.pop("invocation", {}), False
        self.attempt_count, self.back_off, self.loop, self._saved = 1, None, None, Values()


def _slot_or_result(result: Any, record: AgentRecord) -> Any:
    encoded = encode(result, exact=True)
    return next((slot for slot, known in record.results.items() if known == encoded), result)


def _ends_with(conversation: list[Any], reply: Any) -> bool:
    return bool(conversation) and conversation[-1].get("tracking_id") == reply.get("tracking_id")
