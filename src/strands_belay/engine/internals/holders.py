"""Where a Strands agent, graph or swarm keeps the app's objects, and which fields are Strands'."""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import Any, cast

from strands import Agent
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph
from strands.tools.decorator import DecoratedFunctionTool

_LEFT_ALONE = (
    "strands._context_manager",
    "strands.agent._agent_as_tool",
    "strands.agent._agent_delegation",
    "strands.agent.invocation_context",
    "strands.background_tasks",
    "strands.context_manager",
    "strands.handlers",
    "strands.hooks.events",
    "strands.interrupt",
    "strands.interventions.registry",
    "strands.memory",
    "strands.middleware._registry",
    "strands.models",
    "strands.multiagent.graph",
    "strands.multiagent.swarm",
    "strands.sandbox",
    "strands.session",
    "strands.storage",
    "strands.telemetry.tracer",
    "strands.tools.decorator",
    "strands.tools.mcp",
    "strands.tools.registry",
    "strands.tools.structured_output",
    "strands.vended_memory_stores",
    "strands.vended_plugins.context_offloader",
)
_SERVICES = (
    "strands.models",
    "strands.sandbox",
    "strands.storage",
    "strands.telemetry",
    "strands.tools.mcp",
    "strands.vended_memory_stores",
)
_FIELDS_LEFT_ALONE: dict[str, dict[str, Any]] = {
    # A manager's `get_state` gives these, and they are recorded from there.
    "ConversationManager": {"removed_message_count": 0},
    "SlidingWindowConversationManager": {"_model_call_count": 0},
    "SummarizingConversationManager": {"_summary_message": None},
    "ModelRetryStrategy": {
        "_backwards_compatible_event_to_yield": None,
        "_current_attempt": 0,
        "_first_failure_at": None,
        "_last_delay": None,
    },
    "Plugin": {"_hooks": None, "_tools": None},
    # GoalLoop compares this message by identity, so a copy of it would be of no use.
    "_RunState": {"answer_before_pass": None},
}
"""By class, each with its value in an object that is made from a record."""
_MONOTONIC_TIMES = {"_RunState": {"start_time"}}
SETTINGS = frozenset(
    {
        *("model", "_aux_model", "name", "description", "record_direct_tool_call", "agent_id"),
        *("conversation_manager", "tool_executor", "callback_handler", "id", "entry_point"),
        *("trace_attributes", "baggage_attributes", "execution_timeout", "node_timeout"),
        *("max_node_executions", "reset_on_revisit", "max_handoffs", "max_iterations"),
        *("repetitive_handoff_detection_window", "repetitive_handoff_min_unique_agents"),
    }
)
"""The fields of an agent, a graph or a swarm that the app may change, and Strands only reads."""
_PROVIDERS = ("conversation_manager", "tool_executor", "callback_handler", "_retry_strategy")


def by_class(test: Callable[[type], bool]) -> Callable[[type], bool]:
    """Remember a test's answers, since it is put to each object of each agent that is built.

    The classes are not kept. One that a factory defines leads to that factory's variables, which
    would then look as if runs shared them.
    """
    answers: dict[int, bool] = {}

    def remembered(kind: type) -> bool:
        if (answer := answers.get(id(kind))) is None:
            answer = answers[id(kind)] = test(kind)
            weakref.finalize(kind, answers.pop, id(kind), None)
        return answer

    return remembered


def holders_of(member: Any) -> Iterator[tuple[str, Any]]:
    """The objects whose methods Strands calls, and then its functions, each with a label."""
    if not isinstance(member, Agent | Graph | Swarm):
        return
    fields = vars(member)
    callbacks = [it.callback for each in callbacks_of(member).values() for it in each]
    tools = dict(member.tool_registry.registry) if isinstance(member, Agent) else {}
    functions = [getattr(tool, "_tool_func", tool) for tool in tools.values()]
    objects = [*fields["_plugin_registry"]._plugins.values()]
    if isinstance(member, Agent):
        objects += [*fields["_intervention_registry"]._handlers, *map(fields.get, _PROVIDERS)]
        callbacks += [it.handler for it in _middleware_of(member)]
    if isinstance(member, Graph):
        edges = sorted(member.edges, key=lambda it: (it.from_node.node_id, it.to_node.node_id))
        callbacks += [edge.condition for edge in edges]
    for it in [*objects, *(getattr(it, "__self__", it) for it in [*callbacks, *functions])]:
        if not hasattr(it, "__qualname__"):
            yield type(it).__name__, it
    yield from tools.items()
    for callback in callbacks:
        yield getattr(callback, "__name__", type(callback).__name__), callback


def structure_of(member: Any) -> list[Any]:
    """An agent's middleware, other than Belay's, or the nodes and edges of a graph or a swarm."""
    fields = vars(member)
    if not isinstance(member, Agent):
        edges = [*fields.get("edges", ()), *fields.get("entry_points", ())]
        return [*fields["nodes"].values(), *edges]
    modules = [(it, getattr(it.handler, "__module__", "")) for it in _middleware_of(member)]
    return [it for it, module in modules if not str(module).startswith("strands_belay.engine.")]


def _middleware_of(agent: Agent) -> list[Any]:
    stages = list(vars(agent)["_middleware_registry"]._handlers.values())
    return [it for each in stages for it in each]


def growing_parts(member: Any) -> list[Any]:
    """Strands' own records of a member's work. They grow, and hold no hook or tool."""
    if not isinstance(member, Agent | Graph | Swarm):
        return []
    fields = vars(member)
    return [fields[name] for name in ("messages", "state", "event_loop_metrics") if name in fields]


def callbacks_of(member: Any) -> dict[Any, Any]:
    """The table of its hooks, by the class of their event."""
    registered: dict[Any, Any] = member.hooks._registered_callbacks
    return registered


def strands_fields(member: Any) -> frozenset[str]:
    """The attributes that Strands itself keeps on every agent, graph or swarm of this kind."""
    kind = next((it for it in (Agent, Graph, Swarm) if issubclass(type(member), it)), None)
    # An agent that is built inside a run would count as one of that run's.
    return Context().run(_fields_by_class)[kind] if kind else frozenset()


@functools.cache
def _fields_by_class() -> dict[type, frozenset[str]]:
    from strands.models import Model

    methods: dict[str, Any] = dict.fromkeys(Model.__abstractmethods__, lambda self: {})
    agent = Agent(model=cast(Any, type("NoModel", (Model,), methods))(), callback_handler=None)
    fields: dict[type, Any] = {
        Agent: {*vars(agent), "tool_watcher"},
        Graph: vars(Graph({}, set(), set())),
    }
    fields[Swarm] = vars(Swarm([agent]))
    return {kind: frozenset(names) for kind, names in fields.items()}


@by_class
def is_left_alone(kind: type) -> bool:
    """Whether it is Strands' own machinery, or a store, which other code records."""
    return any(str(base.__module__).startswith(_LEFT_ALONE) for base in kind.__mro__)


@by_class
def is_registry(kind: type) -> bool:
    """Whether it is a class of Strands' through which an agent may hold the app's objects."""
    module = str(kind.__module__)
    return module.startswith("strands.") and not module.startswith(_SERVICES)


@by_class
def is_service(kind: type) -> bool:
    """Whether it is one of Strands' ways to reach the world outside, which all runs may share."""
    return str(kind.__module__).startswith(_SERVICES) and "metrics" not in kind.__module__


def stores_of(value: Any) -> list[Any]:
    """A memory manager's stores are the app's outside service, even if they are plain objects."""
    return list(vars(value).get("_stores", ())) if _is_a_memory_manager(type(value)) else []


@by_class
def _is_a_memory_manager(kind: type) -> bool:
    return any(base.__name__ == "MemoryManager" for base in kind.__mro__)


def fields_left_alone(kind: type) -> dict[str, Any]:
    tables = (_FIELDS_LEFT_ALONE.get(base, {}) for base in _strands_bases(kind))
    return {name: value for table in tables for name, value in table.items()}


def monotonic_times(kind: type) -> frozenset[str]:
    """The fields that hold a `time.monotonic()`, which means nothing on another machine."""
    return frozenset(it for base in _strands_bases(kind) for it in _MONOTONIC_TIMES.get(base, ()))


def _strands_bases(kind: type) -> list[str]:
    return [it.__name__ for it in kind.__mro__ if str(it.__module__).startswith("strands.")]


def parts_of_tool(tool: DecoratedFunctionTool[Any, Any]) -> tuple[Any, Any, str | None]:
    """Its function, its spec, and the name of the parameter that takes a `ToolContext`."""
    return tool._tool_func, tool.tool_spec, tool._metadata._context_param


def make_tool(function: Any, spec: Any, context: str | None) -> DecoratedFunctionTool[Any, Any]:
    from strands.tools.decorator import FunctionToolMetadata

    return DecoratedFunctionTool(
        spec["name"], spec, function, FunctionToolMetadata(function, context)
    )
