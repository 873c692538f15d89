"""What an invocation of a graph or a swarm holds that the results of its nodes do not rebuild.

That is the time worked, edits to the task, `request_state`, the request's usage, and which hooks
of its agents have set something up. It is recorded with the steps of the agents inside.
"""

from typing import Any

from strands.hooks import AfterNodeCallEvent, BeforeInvocationEvent, BeforeNodeCallEvent
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph

from strands_belay.contract.journal.entries import Edit
from strands_belay.contract.journal.values import Values
from strands_belay.contract.requests.request import as_messages
from strands_belay.contract.wire import Json, decode, encode, is_same
from strands_belay.engine.internals import agent_internals, interrupts
from strands_belay.engine.state.hook_log import Fired, fire_once
from strands_belay.engine.steps.agent_invocation import AgentInvocation
from strands_belay.engine.steps.graph_clock import GraphClock
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.shared_task import SharedTask


class GraphProgress:
    def __init__(self, invocation: Invocation, multi_agent: Graph | Swarm) -> None:
        self._invocation = invocation
        self._prefix = Values.multi_agent.prefix + (own := f"{invocation.key}.")
        saved = Values.of(invocation.attempt.state.checkpoint, invocation.source).multi_agent
        self._recorded = {k.removeprefix(own): it for k, it in saved.items() if k.startswith(own)}
        self._earlier = self._recorded
        """What earlier attempts recorded, until the replay has caught up with them."""
        self.clock = GraphClock(invocation, multi_agent, self._earlier.get("clock", {}))
        self.task: SharedTask | None = None
        self._node_events = 0
        self._invocation_state: Json = {}
        self._request: Any = None
        """Strands' `InvocationContext`, which the nodes share."""
        self._usage: Json | None = self._earlier.get("usage")
        self._set_ups: dict[str, Fired] = dict(self._earlier.get("set_ups", {}))
        """By source: the hooks that began the agent's last invocation to have ended."""
        self._to_set_up = dict(self._set_ups)
        """Those that are yet to fire again, because later nodes may need what they set up."""

    @property
    def is_replaying(self) -> bool:
        """An earlier attempt got further, counted in the beginnings and ends of nodes."""
        return bool(self._node_events < self._earlier.get("node_events", 0))

    def share_task(self, task: Any, enclosing: list["GraphProgress"]) -> None:
        outer = [it.task for it in enclosing if it.task]
        if isinstance(task, list) and not any(task is it.blocks for it in outer):
            self.task = SharedTask(task, outer, self._earlier.get("links", {}))
            self.task.load(self._earlier.get("blocks"))

    def begin_another_pass(self) -> None:
        """The answers to interrupts come with another `invocation_state`, so it is set up anew."""
        self.clock.carry_over_an_interrupt(is_replaying=self.is_replaying)
        self._to_set_up = dict(self._set_ups) if self.is_replaying else {}

    def task_before_hooks(self) -> Any:
        """A node may have edited it since it was restored, while the others are being replayed."""
        return self.task and self._earlier.get("blocks") and self.task.snapshot()

    def after_hooks(self, event: Any, task_before: Any) -> None:
        """Call it for each event of the graph or swarm."""
        self._invocation_state, self._request = event.invocation_state, event.invocation_context
        self._node_events += isinstance(event, BeforeNodeCallEvent | AfterNodeCallEvent)
        if self.task and task_before:
            # A hook that has fired again may have made its edit to the task a second time.
            self.task.load(task_before)
        if not self.is_replaying:
            if request_state := decode(self._earlier.get("request_state")):
                event.invocation_state.setdefault("request_state", {}).update(request_state)
            if usage := self._earlier.get("usage"):
                agent_internals.load_request_usage(self._request, usage)
            self._earlier = {}
            self._save_usage()
        if isinstance(event, AfterNodeCallEvent):
            self.clock.set_strands_clock(is_replaying=self.is_replaying)

    def notice_step(self, inner: AgentInvocation) -> None:
        node = next(it for it in [inner, *inner.enclosing] if it.parent is self._invocation)
        if (asked := interrupts.save(inner.agent)) and asked["active"]:
            self._save_usage()
        if self.task:
            self.task.find_links(inner.source, inner.agent.messages)
        if node is inner and any((fired := inner.progress.hooks_of_last_pass).values()):
            # A hook that finds its set-up in place changes nothing, but must still fire again.
            before = self._set_ups.get(inner.source, {})
            self._set_ups[inner.source] = {k: it or before.get(k, "") for k, it in fired.items()}

    async def notice_restored(self, inner: AgentInvocation) -> None:
        if self.task:
            self.task.link(inner.source, inner.agent.messages)
        if inner.known and inner.known.stop_reason == "interrupt" and inner.passes_on:
            return  # Its hooks fire with the answers, before any later node can need them.
        if fired := self._to_set_up.pop(inner.source, None):
            # An invocation that is under way fires again those that its own record marks.
            values = Values.of(inner.attempt.state.checkpoint, inner.source)
            own = values.fired_hooks.get("invocation", {})
            fired = {name: "" if own.get(name) else mark for name, mark in fired.items()}
            prompt: Any = as_messages(inner.prompt) if inner.prompt else []
            event = BeforeInvocationEvent(
                agent=inner.agent,
                invocation_state=self._invocation_state,
                messages=prompt,
                invocation_context=self._request,
            )
            run_id = inner.attempt.state.id
            await fire_once(event, inner.agent.hooks, fired, run_id, with_new_hooks=False)

    def changes(self) -> list[Edit]:
        """The caller must add them to the journal."""
        if self.is_replaying or ((known := self._invocation.known) and known.stop_reason):
            return []
        parts = {
            "clock": self.clock.save(),
            "blocks": self.task and self.task.save(),
            "links": self.task and self.task.links,
            "request_state": encode(self._invocation_state.get("request_state"), exact=True),
            "usage": self._usage,
            "set_ups": dict(self._set_ups),
        }
        parts = {name: it for name, it in parts.items() if it}
        parts |= {"node_events": self._node_events} if parts else {}
        before, self._recorded = self._recorded, parts
        put = {self._prefix + k: it for k, it in parts.items() if not is_same(it, before.get(k))}
        drop = [self._prefix + name for name in before if name not in parts]
        return [Edit(source=self._invocation.source, put=put, drop=drop)] if put or drop else []

    def _save_usage(self) -> None:
        """Within a node, the usage is recorded by the agent that is at work."""
        # The answers to an interrupt begin a new request, which must not get the last one's usage.
        is_used = self._request.usage["totalTokens"]
        self._usage = agent_internals.save_request_usage(self._request) if is_used else None
