"""A quicker `copy.deepcopy` for messages, which Strands copies whole twice for each model call."""

import copy
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from strands_belay.engine.internals import manifest

T = TypeVar("T")

FEATURE = "quick copies"

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})


def deep_copy(value: T) -> T:
    """The same as `copy.deepcopy`, except that a dict's keys are not copied."""
    copied: T = _copy(value, {})
    return copied


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    kind = type(value)
    if kind is not dict and kind is not list:
        return copy.deepcopy(value, memo)
    if (key := id(value)) in memo:
        return memo[key]
    copied = memo[key] = value.copy()
    for place, item in copied.items() if kind is dict else enumerate(copied):
        if type(item) not in _IMMUTABLE:
            copied[place] = _copy(item, memo)
    return copied


def quicken_strands(in_a_run: Callable[[], object]) -> None:
    """With a Strands that makes its copies elsewhere, runs only take longer."""

    def deepcopy(value: Any, memo: Any = None) -> Any:
        return deep_copy(value) if memo is None and in_a_run() else copy.deepcopy(value, memo)

    quicker = SimpleNamespace(**vars(copy) | {"deepcopy": deepcopy})
    for name in () if manifest.missing(FEATURE) else manifest.MANIFEST[FEATURE]:
        vars(importlib.import_module(name))["copy"] = quicker
