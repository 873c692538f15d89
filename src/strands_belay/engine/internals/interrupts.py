"""Saves and restores an agent's interrupts, and tells which answers its hooks have read."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from strands import Agent
from strands.interrupt import Interrupt

from strands_belay.contract.requests.answers import Denial, for_a_hook
from strands_belay.contract.wire import Json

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
    waiting = {
        id: turn
        for id, turn in seen.items()
        if any(f":{quote(id, safe='')}:" in interrupt for interrupt in saved["open"])
    }
    return saved | {"turns": waiting} if waiting else saved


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


def responses_among(prompt: Any, ids: Iterable[str]) -> list[Json]:
    """The answers to `ids` that are in a prompt, which may be of any kind."""
    blocks = prompt if isinstance(prompt, list) else []
    return [it for it in blocks if it.get("interruptResponse", {}).get("interruptId") in ids]


def responses(answers: dict[str, Any]) -> list[Json]:
    """The prompt that gives answers, by Strands' ids, to an interrupted agent, graph or swarm."""
    return [
        {"interruptResponse": {"interruptId": id, "response": for_a_hook(answer)}}
        for id, answer in answers.items()
    ]
