"""Gives each run its own configuration of a model, while the model and its client stay shared."""

import functools
import threading
import weakref
from typing import Any

from strands_belay.engine.state.forwarding import current_copies
from strands_belay.engine.state.held.shapes import attributes

_ATTRIBUTES = ("config", "_config")
_lock = threading.Lock()


class _PerRun:
    """Stands on a model's class for the attribute that holds its configuration."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, kind: type | None = None) -> Any:
        if model is None:
            return self
        try:
            return self._namespace(model)[self._name]
        except KeyError:
            raise AttributeError(self._name) from None

    def __set__(self, model: Any, value: Any) -> None:
        self._namespace(model)[self._name] = value

    def _namespace(self, model: Any) -> Any:
        kept = copies.configs.get(id(model)) if (copies := current_copies.get()) else None
        return kept[1] if kept and self._name in kept[1] else vars(model)


def keep_config_apart(model: Any) -> dict[str, Any] | None:
    """The run's own configuration of `model`, by attribute. From now on the run sees only that."""
    if (run := current_copies.get()) is None:
        return None
    configs = run.configs
    with _lock:
        if id(model) not in configs:
            fields, kind, copies = attributes(model) or {}, type(model), {}
            for name in _ATTRIBUTES:
                on_class = getattr(kind, name, None)
                if type(fields.get(name)) is dict and type(on_class) in (_PerRun, type(None)):
                    copies[name] = _copy(fields[name])
                    if on_class is None:
                        setattr(kind, name, _PerRun(name))
            # A strong reference from here would make the model look as if runs shared it.
            forget = functools.partial(configs.pop, id(model))
            configs[id(model)] = (weakref.ref(model, forget), copies)
        kept: dict[str, Any] = configs[id(model)][1]
    return kept


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if type(value) is list else value
