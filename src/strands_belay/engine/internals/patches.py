"""Wraps Strands' classes for the whole process, because it has no hook for what Belay must see.

A wrapper is given the original method, bound to its object, and then that object and the
arguments. Outside a run the original is called directly.
"""

import functools
from collections.abc import Callable
from typing import Any

from strands import Agent
from strands.hooks import HookRegistry
from strands.models._model_proxy import ModelProxy
from strands.multiagent import Swarm
from strands.multiagent.graph import Graph, GraphEdge

Wrapper = Callable[..., Any]


def patch_strands(
    in_a_run: Callable[[], object],
    own: Callable[[Any], Any],
    *,
    invoke_agent: Wrapper,
    run_event_loop: Wrapper,
    invoke_multi_agent: Wrapper,
    check_edge: Wrapper,
    fire_hooks: Wrapper,
    call_tool_directly: Wrapper,
    get_structured_output: Wrapper,
    stream_from_model: Wrapper,
) -> None:
    def wrap(kind: type, name: str, wrapper: Wrapper) -> None:
        original = getattr(kind, name)

        @functools.wraps(original)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not in_a_run():
                return original(self, *args, **kwargs)
            self = own(self)
            return wrapper(functools.partial(original, self), self, *args, **kwargs)

        setattr(kind, name, method)

    wrap(Agent, "stream_async", invoke_agent)
    wrap(Agent, "_execute_event_loop_cycle", run_event_loop)
    wrap(Agent, "structured_output_async", get_structured_output)
    wrap(Agent.ToolCaller, "__getattr__", call_tool_directly)
    wrap(ModelProxy, "stream", stream_from_model)
    wrap(Graph, "stream_async", invoke_multi_agent)
    wrap(Swarm, "stream_async", invoke_multi_agent)
    wrap(GraphEdge, "should_traverse", check_edge)
    wrap(HookRegistry, "invoke_callbacks_async", fire_hooks)
