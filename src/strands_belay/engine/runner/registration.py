"""Checks an app's agents and programs when its plugin is made, so that no run fails on them."""

import dataclasses
import gc
import inspect
from collections.abc import Mapping
from typing import Any

from strands_belay.app.spec import AgentSpec, ProgramSpec
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.engine.attempt.attempt import logger
from strands_belay.engine.internals import session_internals
from strands_belay.engine.runner.build import Root, take_turns
from strands_belay.engine.runner.patching import patch_process
from strands_belay.engine.state.forwarding import keep_as_it_is
from strands_belay.engine.steps import policies
from strands_belay.engine.steps.instrument import members_of, tools_of
from strands_belay.engine.steps.prices import check_prices

_REFUSED = """\
Runs of %r cannot be kept apart, because %s. Give a factory that builds it for each run:

    def build(run: RunContext):
        return %s(...)  # With hooks and tool objects of its own.
"""
_TAKE_TURNS = """\
Runs of %r take turns on each worker, because %s. To run them side by side, give a factory:

    def build(run: RunContext):
        return %s(...)  # With hooks of its own, and any session id from run.context.
"""


def register(agents: Mapping[str, Any], programs: Mapping[str, Any]) -> dict[str, AgentSpec]:
    patch_process()
    if both := sorted(agents.keys() & programs.keys()):
        raise InvalidRequestError(f"{both[0]!r} names both an agent and a program.")
    specs = {name: _agent(name, _as_spec(given)) for name, given in agents.items()}
    return specs | {name: _program(name, _as_spec(given)) for name, given in programs.items()}


def _as_spec(given: Any) -> AgentSpec:
    spec = given if isinstance(given, AgentSpec) else AgentSpec(given)
    check_prices(spec.prices)
    return spec


def _agent(name: str, spec: AgentSpec) -> AgentSpec:
    given = spec.factory
    if isinstance(given, Root):
        _keep(name, given, spec)
    elif hasattr(given, "stream_async") and not isinstance(given, type):
        raise InvalidRequestError(
            f"The agent {name!r} is a {type(given).__name__}, which Belay cannot record. "
            "Give an Agent, a Graph or a Swarm, or make this a node of a Graph."
        )
    elif not (_takes(given, 0) or _takes(given, 1)):
        raise InvalidRequestError(
            f"The factory of {name!r} must take nothing, or a RunContext. "
            "If it takes a prompt and calls agents itself, put it in programs=."
        )
    return spec


def _keep(name: str, root: Any, spec: AgentSpec) -> None:
    members = members_of(root)
    policies.check(spec, tools_of(members))
    if any(getattr(member, "is_invoking", False) for member in members.values()):
        raise InvalidRequestError(
            f"The agent {name!r} is in the middle of an invocation, so it cannot be copied. "
            "Make the plugin before you invoke it, or give a function that builds it."
        )
    # Garbage that still refers to the agent's data would make that data count as shared.
    gc.collect()
    if faults := keep_as_it_is(root).faults:
        reasons = " and ".join(dict.fromkeys(faults))
        raise InvalidRequestError(_REFUSED % (name, reasons, type(root).__name__))
    if any(session_internals.manager_of(member) for member in members.values()):
        take_turns(root)
        reason = "it has a session manager, so all its runs share one session"
        logger.warning(_TAKE_TURNS, name, reason, type(root).__name__)


def _program(name: str, spec: AgentSpec) -> ProgramSpec:
    if hasattr(spec.factory, "stream_async"):
        raise InvalidRequestError(
            f"The program {name!r} is a {type(spec.factory).__name__}. Put it in agents=."
        )
    if not (_takes(spec.factory, 1) or _takes(spec.factory, 2)):
        raise InvalidRequestError(
            f"The program {name!r} must take the prompt, and may take a RunContext after it. "
            "Wrap it, as in: lambda prompt: function(prompt, ...)"
        )
    fields = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
    return ProgramSpec(**fields)


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    return True
