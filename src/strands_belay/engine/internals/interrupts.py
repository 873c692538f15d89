"""Saves and restores an agent's interrupts, and tells which answers its hooks have read."""

import copy
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from strands import Agent
from strands.interrupt import Interrupt

from strands_belay.contract.requests.marked_answers import Denial, for_a_hook
from strands_belay.contract.wire import Json, is_same

BEFORE_TOOLS = "v1:before_tools:"
_TURNS = "sub_agent_interrupted_turns"


class _Watched(dict[str, Interrupt]):
    """Hooks fetch their answer with `setdefault`, and middleware with `get`."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.read: set[str] = set()

    def setdefault(self, key: str, default: Any = None, /) -> Any:
        self.read.add(key)
        return super().setdefault(key, default)

    def get(self, key: str, default: Any = None, /) -> Any:
        self.read.add(key)
        return super().get(key, default)


def save(agent: Agent) -> Json | None:
    state = agent._interrupt_state
    if not state.interrupts:
        return None
    saved: Json = {
        "open": {id: interrupt.to_dict() for id, interrupt in list(state.interrupts.items())},
        "active": state.activated,
    }
    # A denial is stored as the plain word, which a script can also give as its own answer.
    if denied := [id for id, it in saved["open"].items() if isinstance(it["response"], Denial)]:
        saved["denied"] = denied
    # Strands' sub-agent, graph and swarm tools keep their interrupted agents here. Each takes its
    # own out when it has the answer, but needs it again if the run moves before the tool ends.
    seen = vars(state).setdefault("_belay_turns", {})
    seen.update(state.context.get(_TURNS) or {})
    unsaved = vars(state).get("_belay_unsaved_turns", ())
    waiting = {
        id: None if id in unsaved else turn
        for id, turn in seen.items()
        if any(is_about(id, interrupt) for interrupt in saved["open"])
    }
    # A graph, a swarm or a parent resumes an agent with a copy of its reply, which hooks can edit.
    pending, last = state.pending_tool_execution, agent.messages[-1] if agent.messages else None
    reply = pending.assistant_message if pending else None
    if reply and last and reply is not last and reply.get("tracking_id") == last.get("tracking_id"):
        saved["reply"] = None if is_same(reply, last) else reply
    return saved | {"turns": waiting} if waiting else saved


def is_about(tool_use_id: Any, interrupt_id: str) -> bool:
    """Whether the interrupt came up through that use of a sub-agent, graph or swarm."""
    return f":{quote(str(tool_use_id), safe='')}:" in interrupt_id


def choose_whether_to_save_turn(parent: Agent, tool_use_id: str, *, saves: bool) -> None:
    """A turn is Strands' copy of an interrupted sub-agent. One that is not saved loads as None."""
    state = parent._interrupt_state
    unsaved = vars(state).setdefault("_belay_unsaved_turns", set())
    (unsaved.discard if saves else unsaved.add)(tool_use_id)
    if tool_use_id not in state.context.get(_TURNS, ()):
        vars(state).get("_belay_turns", {}).pop(tool_use_id, None)  # Providers reuse ids.


def has_turn(parent: Agent, tool_use_id: str) -> bool:
    return parent._interrupt_state.context.get(_TURNS, {}).get(tool_use_id) is not None


def rebuild_turn(parent: Agent, tool_use_id: str, agent: Agent) -> None:
    """Strands keeps none for a sub-agent that preserves its context."""
    if tool_use_id in (turns := parent._interrupt_state.context.get(_TURNS, {})):
        snapshot = agent.take_snapshot(preset="session", include=["system_prompt"])
        turns[tool_use_id] = copy.deepcopy(snapshot.to_dict())


def activate(agent: Agent) -> None:
    agent._interrupt_state.activated = True


def are_active(agent: Agent) -> bool:
    return agent._interrupt_state.activated


def register(agent: Agent, raised: Iterable[Interrupt]) -> None:
    """Strands does this for a sub-agent's interrupts only once they have left all middleware."""
    for interrupt in raised:
        dict.setdefault(agent._interrupt_state.interrupts, interrupt.id, interrupt)


def watch(agent: Agent) -> None:
    """Let `unread_answers` tell about a state that Strands has restored."""
    agent._interrupt_state.interrupts = _Watched(agent._interrupt_state.interrupts)


def pending_tools(agent: Agent) -> tuple[Any, list[Any]] | None:
    """The reply whose tools an interrupt has paused, and the results that it had by then."""
    pending = agent._interrupt_state.pending_tool_execution
    return (pending.assistant_message, pending.completed_tool_results) if pending else None


def load(agent: Agent, saved: Json | None, pending: tuple[Any, list[Any]] | None) -> None:
    """With `pending`, Strands goes straight to the tools of that reply that have no result."""
    from strands.interrupt import PendingToolExecution, _InterruptState

    interrupts = dict(saved["open"]) if saved else {}
    for id in saved.get("denied", ()) if saved else ():
        interrupts[id] = interrupts[id] | {"response": Denial(interrupts[id]["response"])}
    if pending and saved and "reply" in saved:
        pending = (saved["reply"] or copy.deepcopy(pending[0]), pending[1])
    agent._interrupt_state = _InterruptState(
        interrupts=_Watched({id: Interrupt(**fields) for id, fields in interrupts.items()}),
        context={_TURNS: saved["turns"]} if saved and "turns" in saved else {},
        activated=bool(saved and saved["active"]),
        pending_tool_execution=PendingToolExecution(*pending) if pending else None,
    )


def unanswered(agent: Agent, ids: Iterable[str] | None = None) -> list[Interrupt]:
    known = agent._interrupt_state.interrupts
    ids = list(known) if ids is None else ids
    return [known[id] for id in ids if id in known and known[id].response is None]


def unread_answers(agent: Agent, ids: Iterable[str], asked_by: str) -> list[Any]:
    """The answers to `ids` that nothing has looked at in this attempt.

    `asked_by` is `BEFORE_TOOLS`, or what `before_tool_call` or `tool_middleware` returns.
    """
    interrupts = agent._interrupt_state.interrupts
    if not isinstance(interrupts, _Watched):
        return []
    return [
        interrupts[id].response
        for id in ids
        if id.startswith(asked_by) and id in interrupts and id not in interrupts.read
    ]


def before_tool_call(tool_use_id: Any) -> str:
    return f"v1:before_tool_call:{tool_use_id}:"


def tool_middleware(tool_use_id: Any) -> str:
    return f"v1:middleware_execute_tool:{tool_use_id}:"


def ids_in(prompt: Any) -> list[str]:
    """Those of the interrupts that a prompt answers. It may be of any kind."""
    blocks = [it for it in prompt if isinstance(it, dict)] if isinstance(prompt, list) else []
    return [it["interruptResponse"]["interruptId"] for it in blocks if "interruptResponse" in it]


def responses_again(agent: Agent, ids: Iterable[str]) -> list[Json]:
    """The prompt that gives a restored agent those of these answers that it still holds."""
    known = dict(agent._interrupt_state.interrupts)
    held = [known[id] for id in ids if id in known and known[id].response is not None]
    return [{"interruptResponse": {"interruptId": it.id, "response": it.response}} for it in held]


def responses(answers: dict[str, Any]) -> list[Json]:
    """The prompt that gives answers, by Strands' ids, to an interrupted agent, graph or swarm."""
    return [
        {"interruptResponse": {"interruptId": id, "response": for_a_hook(answer)}}
        for id, answer in answers.items()
    ]
