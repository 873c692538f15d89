"""Tells the changes that a program makes to its tools' data from those that its calls make."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

from strands_belay.engine.state.descriptions import SCALARS, Describer, Variable


@dataclasses.dataclass
class _HeldText:
    value: Any
    text: str
    """What it counts as."""
    left_as: str
    """Its real text when a call last let go of it."""
    calls: int = 0


class HeldTexts:
    """What the tools and functions of one program hold, less what their own calls have changed.

    A tool's counter does not make the next call a different one: calls in parallel would see it
    at different values on each run. What the program changes between calls does count.
    """

    def __init__(self, script: dict[str, Any] | None) -> None:
        self.script = script
        self._known: dict[tuple[int, str], _HeldText] = {}
        self._lock = threading.Lock()

    def take(self, variable: Variable) -> tuple[str, Callable[[], None]]:
        """The variable's text for a call that begins, and what to call once that has ended."""
        key, value, text = self._read(variable)
        with self._lock:
            known = self._known.get(key)
            if known is None or (not known.calls and known.left_as != text):
                known = self._known[key] = _HeldText(value, text, text)
            known.calls += 1

        def let_go() -> None:
            new_key, new_value, known.left_as = self._read(variable)
            with self._lock:
                known.calls -= 1
                if new_key != key:
                    self._known[new_key] = _HeldText(new_value, known.text, known.left_as)
                if not known.calls and (new_key != key or known.left_as == known.text):
                    self._known.pop(key, None)

        return known.text, let_go

    def _read(self, variable: Variable) -> tuple[tuple[int, str], Any, str]:
        """Many variables can hold one object. The second item keeps the key's `id` from reuse."""
        value, text = variable.read(), Describer(self.script).variable(variable)
        if type(value) in SCALARS or type(value) is tuple:
            return (id(variable.holder), variable.name), variable.holder, text
        return (id(value), ""), value, text
