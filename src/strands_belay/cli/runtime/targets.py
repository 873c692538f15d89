"""Makes a plugin of the one agent, factory or program that `script.py:name` names."""

import inspect
import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any

from strands import Agent

from strands_belay.app.spec import AgentSpec, RunContext
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.plugin import BelayPlugin

logger = logging.getLogger("strands_belay")


def plugin_for(module: ModuleType, name: str, place: str) -> BelayPlugin:
    """`place` is the module as the user spelled it."""
    given = getattr(module, name)
    inner = given.factory if isinstance(given, AgentSpec) else given
    if not (_is_agent(inner) or callable(inner)):
        raise InvalidRequestError(
            f"{place}:{name} is of type {type(inner).__name__}. "
            "Name an agent, a function that builds one, a program or a BelayPlugin."
        )
    if isinstance(inner, Agent) and inner.event_loop_metrics.cycle_count:
        logger.warning(
            "%s called %r as it was imported. That call is not durable, and every run starts with "
            'its messages. Put it under `if __name__ == "__main__":`, or use `belay exec`.',
            place,
            name,
        )
    if _is_agent(inner) or _is_factory(inner):
        return BelayPlugin(agents={name: given})
    if next(iter(inspect.signature(inner).parameters)) == "payload":
        raise InvalidRequestError(
            f"{place}:{name} takes a payload, and a program is given the prompt. Add this line, "
            f'and name {place}:program: program = lambda prompt: {name}({{"prompt": prompt}})'
        )
    return BelayPlugin(programs={name: given})


def names_in(module: ModuleType) -> list[str]:
    """The module's agents and its own functions, for an error to suggest."""
    return [
        name
        for name, it in vars(module).items()
        if not name.startswith("_")
        if isinstance(it, BelayPlugin | AgentSpec)
        or _is_agent(it)
        or (inspect.isfunction(it) and it.__module__ == module.__name__)
    ]


def _is_agent(value: object) -> bool:
    return hasattr(type(value), "stream_async")


def _is_factory(function: Callable[..., Any]) -> bool:
    """A factory needs no argument, or a `RunContext`. Any other function takes a prompt."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None or first.name == "run" or RunContext.__name__ in str(first.annotation):
        return True
    is_optional = first.default is not first.empty or first.kind is first.VAR_KEYWORD
    return isinstance(function, type) or (is_optional and first.name != "prompt")
