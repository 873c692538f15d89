"""Belay's own values in an agent's attributes, which must not be recorded as the run's changes."""

from typing import Any

_OVERRIDES = "_belay_overrides"
"""By attribute: Belay's value and the app's. It is replaced whole, since other threads read it."""


def begin(agent: Any, name: str, value: Any) -> None:
    if name not in (known := vars(agent).get(_OVERRIDES, {})):
        vars(agent)[_OVERRIDES] = known | {name: (value, getattr(agent, name))}
        setattr(agent, name, value)


def end(agent: Any, name: str) -> None:
    if name in (known := vars(agent).get(_OVERRIDES, {})):
        setattr(agent, name, known[name][1])
        vars(agent)[_OVERRIDES] = {key: it for key, it in known.items() if key != name}


def as_the_app_left(fields: dict[str, Any]) -> dict[str, Any]:
    fields = dict(fields)
    for name, (belays, apps) in fields.get(_OVERRIDES, {}).items():
        if fields.get(name) is belays:
            fields[name] = apps
    return fields
