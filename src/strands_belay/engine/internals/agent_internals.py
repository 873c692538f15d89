"""What Belay reads and writes of an agent's private fields."""

import copy
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from strands import Agent
from strands.agent import AgentResult

from strands_belay.contract.wire import Json
from strands_belay.engine.internals import manifest

SYNC_CALLS = "strands._async"
"""The module that runs each sync call of Strands in a thread pool of its own."""
TOOL_PROVIDERS = "_tool_providers"
"""The field of a `ToolRegistry` that lists what it closes, such as MCP clients."""
_CYCLES_PER_RECURSION = 4
_STATE_KEYS = {"agent", "messages", "model", "request_state", "system_prompt", "tool_config"}


def is_added_by_strands(key: object) -> bool:
    """Whether Strands itself puts this key in the `invocation_state` that it is given."""
    return key in _STATE_KEYS or str(key).startswith("event_loop_")


def is_in_a_sync_call() -> bool:
    """Whether this runs on the loop that Strands starts for one call, such as `agent(prompt)`."""
    from strands._async import is_run_async_bridge

    return is_run_async_bridge()


def agent_of_tool_caller(caller: Any) -> Any:
    return caller._agent


def first_messages(node: Any) -> list[Any]:
    """The list that a swarm gives its node's agent a copy of, each time that the node runs."""
    manifest.require("swarms")
    messages: list[Any] = node._initial_messages
    return messages


def has_tool_providers(agent: Agent) -> bool:
    return bool(agent.tool_registry._tool_providers)


def renew_session_id(agent: Agent) -> None:
    """An agent that has no session manager makes up its own id, so a copy needs another."""
    if agent._session_manager is None:
        agent._session_id = uuid.uuid4().hex[:8]


def structured_output_model(agent: Agent) -> Any:
    return agent._default_structured_output_model


def retries_are_off(agent: Agent) -> bool:
    """Whether the agent was built with `retry_strategy=None`, or a strategy of one attempt."""
    return getattr(agent._retry_strategy, "_max_attempts", None) == 1


def state_version(agent: Agent) -> int:
    """It rises with each change to `agent.state`, which is costly to copy."""
    return agent.state._get_version()


@dataclass
class EventLoop:
    """What Strands' event loop keeps outside the agent, for the length of one invocation."""

    agent: Agent
    invocation_state: Json
    structured_output: Any = None
    invocation_context: Any = None
    cycles: int = 0

    async def run_flat(self, run_cycles: Callable[..., Any]) -> AsyncIterator[Any]:
        """Run the loop, and start it afresh every few cycles, unseen by the agent's hooks.

        Strands recurses once a cycle, so each event passes through every earlier cycle, and at
        about 320 the stack overflows. Its checkpoints unwind the stack.
        """
        arguments = (self.invocation_state, self.structured_output, self.invocation_context)
        unwound = True
        while unwound:
            unwound = self.agent._checkpointing = False
            async with aclosing(run_cycles(*arguments)) as events:
                async for event in events:
                    if "stop" in event and event["stop"][0] == "checkpoint":
                        unwound = True
                    else:
                        yield event

    @property
    def output_model(self) -> Any:
        return self.structured_output and self.structured_output.structured_output_model

    def stop_event(self, result: AgentResult) -> Any:
        """The event with which the loop gives this result."""
        from strands.types._events import EventLoopStopEvent

        state = self.invocation_state.setdefault("request_state", {})
        metrics, output = self.agent.event_loop_metrics, result.structured_output
        return EventLoopStopEvent(
            result.stop_reason, result.message, metrics, state, structured_output=output
        )

    def end_cycle(self) -> None:
        self.cycles += 1
        self.agent._checkpointing = self.cycles % _CYCLES_PER_RECURSION == 0

    def save(self, *, belay_cancels: Callable[[], bool]) -> Json:
        """All that decides how the loop goes on. A cancel signal that Belay has set is left out."""
        agent, context = self.agent, self.invocation_context
        # The signal is read first. A move on another thread can set it at any moment, and if that
        # passed for the app's own, the next attempt would cancel the agent.
        cancelled = agent.cancel_signal.is_set() and not belay_cancels()
        saved = {
            "tool_choice": self.structured_output and self.structured_output.tool_choice,
            "request_state": self.invocation_state.get("request_state"),
            "cancel": (cancelled or agent._deferred_cancel)
            and {"message": agent._cancel_message, "after_current_tools": not cancelled},
            "output_failures": context and context._structured_output_failures,
        }
        return {key: value for key, value in saved.items() if value}

    def load(self, saved: Json) -> None:
        if "tool_choice" in saved:
            self.structured_output.set_forced_mode(saved["tool_choice"])
        if "request_state" in saved:
            self.invocation_state.setdefault("request_state", {}).update(saved["request_state"])
        if "cancel" in saved:
            self.agent.cancel(**saved["cancel"])
        if "output_failures" in saved:
            self.invocation_context._structured_output_failures = saved["output_failures"]

    @property
    def has_limits(self) -> bool:
        keys = ("turns", "total_tokens", "output_tokens")
        return any(self.invocation_context._has_limit(key) for key in keys)

    @property
    def tokens(self) -> int:
        return int(self.invocation_context.usage["totalTokens"])

    def save_usage(self) -> Json:
        return save_request_usage(self.invocation_context)

    def load_usage(self, saved: Json, *, repeats_a_cycle: bool) -> None:
        """A cycle that the move cut into is about to take its turn again, so it is given back."""
        given_back = saved | {"turns_taken": saved["turns_taken"] - repeats_a_cycle}
        load_request_usage(self.invocation_context, given_back)


def result_in(event: Any) -> AgentResult | None:
    """None unless it is the event with which the loop ends."""
    return AgentResult(*event["stop"]) if "stop" in event else None


def save_request_usage(context: Any) -> Json:
    by_model = [[it.provider_name, it.model_id, it.usage] for it in context.usage_by_model]
    return {**context.usage, "by_model": by_model}


def load_request_usage(context: Any, saved: Json) -> None:
    """The agents of a graph, and a sub-agent, share a context. Whichever saved last knows best."""
    if saved["totalTokens"] >= context.usage["totalTokens"]:
        totals = copy.deepcopy(saved)
        by_model = totals.pop("by_model", [])
        context._usage_by_model = {(provider, id): usage for provider, id, usage in by_model}
        context.usage.update(totals)
