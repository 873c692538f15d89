"""Remembers which hooks have fired for an event, so that a move does not fire them again.

What a hook changes in held data is recorded, and its outside effects have happened. But it may
set up something that no record can have: a key of `invocation_state`, a connection, a global.
Where the new attempt lacks that, the hook gets the event once more, and whatever else it then
does to the agent and its held data is undone.
"""

import copy
import dataclasses
import json
import uuid
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from strands.interrupt import Interrupt

from strands_belay.engine.internals import hooks
from strands_belay.engine.state.held import shapes, variables
from strands_belay.engine.state.held.data import HeldData, held_by
from strands_belay.engine.state.held.heap import OwnList
from strands_belay.engine.state.snapshots import replace_state

Fired = dict[str, str]
"""By a callback's name: empty, who holds what it set up, or the context variables that it set."""

PROCESS = uuid.uuid4().hex
_THIS_ATTEMPT = "attempt"
_VARIABLES = "="
_LARGEST_TABLE = 1000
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
    fired, repeated, new, held = dict(earlier or {}), [], [], held_by(registry)
    state = {} if event.invocation_state is None else event.invocation_state
    if held:
        held.withhold(state)
    for name, callback in _named(registry.get_callbacks_for(event)):
        if (mark := fired.get(name, "")).startswith(_VARIABLES):
            if variables.set_again(json.loads(mark.removeprefix(_VARIABLES))):
                repeated.append((name, callback))
        elif name in fired:
            if mark and mark not in (_mark(PROCESS, run_id), _holder(callback, run_id)):
                repeated.append((name, callback))
        elif earlier is None or with_new_hooks or hooks.is_bookkeeping(callback):
            new.append((name, callback))
        else:
            repeated.append((name, callback))

    def watching(callbacks: list[tuple[str, Any]], *, undoes: bool) -> Iterator[Any]:
        has_looked = False
        for name, callback in callbacks:
            if hooks.is_bookkeeping(callback):
                yield callback
                continue
            if held and not has_looked:
                held.look()
            has_looked, before = True, _BeforeAHook(callback, state, watch, held)
            yield callback
            if held:
                held.withhold(state)
                (held.undo if undoes else held.look)()
            fired[name] = before.mark(run_id) or fired.get(name, "")

    if repeated:
        await _fire_without_effect(event, watching(repeated, undoes=True))
    return fired, await hooks.fire(event, watching(new, undoes=False))


class _BeforeAHook:
    """All that a hook might set up, as it was before the hook fired."""

    def __init__(
        self, callback: Any, state: Any, watch: Callable[[], object], held: HeldData | None
    ) -> None:
        self._callback, self._state, self._watch, self._held = callback, state, watch, held
        self._of_the_attempt = _outline(state), watch(), held and held.set_ups
        self._of_its_object, self._of_its_module = self._object(), self._module()
        self._context = copy_context()

    def mark(self, run_id: str) -> str:
        held = self._held
        stored, live = variables.changed_since(self._context, held.is_withheld if held else bool)
        outline, *rest = self._of_the_attempt
        is_same = shapes.are_same(outline, _outline(self._state))
        if live or not is_same or rest != [self._watch(), held and held.set_ups]:
            return _THIS_ATTEMPT
        mark = ""
        if not shapes.are_same(self._of_its_object, self._object()):
            mark = _holder(self._callback, run_id) or _THIS_ATTEMPT
        elif not shapes.are_same(self._of_its_module, self._module()):
            mark = _mark(PROCESS, run_id)
        if stored:
            return _THIS_ATTEMPT if mark else _VARIABLES + json.dumps(stored)
        return mark

    def _object(self) -> list[Any]:
        """The attributes of a provider that runs share. Those of the run's own are recorded."""
        owner = getattr(self._callback, "__self__", self._callback)
        if (self._held and self._held.watches(owner)) or type(owner).__module__.startswith(
            "strands."
        ):
            return []
        return _bindings(shapes.attributes(owner) or {})

    def _module(self) -> list[Any]:
        """Its module's globals, and the keys of those that are dicts. A script's are recorded."""
        namespace = getattr(self._callback, "__globals__", {})
        name = namespace.get("__name__", "")
        if name.startswith("strands.") or (self._held and self._held.is_of_a_script(name)):
            return []
        return _bindings(namespace)


def _bindings(namespace: dict[str, Any]) -> list[Any]:
    values = OwnList(it for name, it in list(namespace.items()) if not name.startswith("__"))
    tables = [it for it in values if type(it) is dict and len(it) <= _LARGEST_TABLE]
    values += [item for table in tables for item in list(table.values())]
    return values


def _outline(state: dict[str, Any]) -> list[Any]:
    """Changes when a key is bound to another object, or when a container changes size."""
    values = list(state.values())
    return OwnList([*state, *values, *(len(it) for it in values if type(it) in (dict, list, set))])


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
        owner = getattr(callback, "__self__", callback)
        return _mark(_owner_ids.setdefault(owner, uuid.uuid4().hex), run_id)
    return None


def _mark(holder: str, run_id: str) -> str:
    return f"{zlib.crc32(f'{holder}:{run_id}'.encode(errors='replace')):x}"
