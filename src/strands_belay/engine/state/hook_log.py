"""Remembers which hooks have fired for an event, so that a move does not fire them again.

One kind must fire again. A hook may set up something that Belay does not store: a key of
`invocation_state`, a field of its own object, a global that it names. Where the new attempt lacks
that, the hook gets the event once more, and what it then does to the agent is undone.
"""

import copy
import dataclasses
import inspect
import uuid
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from strands.interrupt import Interrupt

from strands_belay.contract.wire import Json
from strands_belay.engine.internals import hooks
from strands_belay.engine.state.snapshots import replace_state

Fired = dict[str, str]
"""By a callback's name: empty, or who holds what that callback set up."""

_THIS_ATTEMPT = "attempt"
_owner_ids: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


async def fire_once(
    event: Any,
    registry: Any,
    earlier: Fired | None,
    run_id: str,
    *,
    watch: Callable[[], object] = lambda: None,
    with_new_hooks: bool = True,
) -> tuple[Fired, list[Interrupt]]:
    """Fire the callbacks that are not in `earlier`, and return all that have now fired.

    `watch` returns whatever else a hook might change that only lasts for this attempt. Without
    `with_new_hooks`, a callback that a deploy has added may set itself up and nothing more.
    """
    fired, repeated, new = dict(earlier or {}), [], []
    for name, callback in _named(registry.get_callbacks_for(event)):
        if name in fired:
            if fired[name] not in ("", _holder(callback, run_id)):
                repeated.append((name, callback))
        elif earlier is None or with_new_hooks or hooks.is_bookkeeping(callback):
            new.append((name, callback))
        else:
            repeated.append((name, callback))

    def watching(callbacks: list[tuple[str, Any]]) -> Iterator[Any]:
        for name, callback in callbacks:
            if hooks.is_bookkeeping(callback):
                yield callback
                continue
            shared, own = (_outline(event.invocation_state or {}), watch()), _fields(callback)
            yield callback
            if shared != (_outline(event.invocation_state or {}), watch()):
                fired[name] = _THIS_ATTEMPT
            elif own != _fields(callback):
                fired[name] = _holder(callback, run_id) or _THIS_ATTEMPT
            else:
                fired.setdefault(name, "")

    if repeated:
        await _fire_without_effect(event, watching(repeated))
    return fired, await hooks.fire(event, watching(new))


async def _fire_without_effect(event: Any, callbacks: Iterator[Any]) -> None:
    names = [name for name in ("message", "messages", "tool_use") if hasattr(event, name)]
    duplicate = dataclasses.replace(event, **{n: copy.deepcopy(getattr(event, n)) for n in names})
    if (agent := getattr(event, "agent", None)) is None:
        await hooks.fire(duplicate, callbacks)
        return
    messages, state, prompt = agent.messages, agent.state.get(), agent.system_prompt_content
    agent.messages = copy.deepcopy(messages)
    try:
        await hooks.fire(duplicate, callbacks)
    finally:
        agent.messages, agent.system_prompt = messages, prompt
        replace_state(agent.state, state)


def _named(callbacks: Iterator[Any]) -> Iterator[tuple[str, Any]]:
    """Short names that are the same in every process that runs the same code."""
    seen = Counter[str]()
    for callback in callbacks:
        name = getattr(callback, "__qualname__", type(callback).__qualname__)
        seen[name] += 1
        yield f"{zlib.crc32(f'{name}#{seen[name]}'.encode()):x}", callback


def _holder(callback: Any, run_id: str) -> str | None:
    """Names this very object in this run. A new object, or a new process, gives another name."""
    with suppress(TypeError):
        owner_id = _owner_ids.setdefault(getattr(callback, "__self__", callback), uuid.uuid4().hex)
        return f"{zlib.crc32(f'{owner_id}:{run_id}'.encode(errors='replace')):x}"
    return None


def _fields(callback: Any) -> object:
    if inspect.isfunction(callback):
        names = callback.__code__.co_names
        return _outline({name: callback.__globals__.get(name) for name in names})
    return _outline(getattr(getattr(callback, "__self__", callback), "__dict__", {}))


def _outline(values: Json) -> object:
    """Changes when a name is bound to another object, or when a container changes size."""
    return [
        (name, _Identity(value), len(value) if isinstance(value, dict | list | set) else 0)
        for name, value in list(values.items())
    ]


class _Identity:
    """Compares by identity, and keeps the object alive so that its `id` is not used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value
