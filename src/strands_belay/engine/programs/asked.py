"""What a call asks, by which a program's calls are matched to their records.

An ask has named parts, such as a prompt or one argument, so that a question can say which differ.
A record keeps a digest of each, and the start and end of those that a person may need to see.
"""

import functools
import inspect
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import psutil
from strands import Agent

from strands_belay.app.spec import ProgramSpec
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.wire import Json
from strands_belay.engine.internals import agent_internals, session_internals, tool_kinds
from strands_belay.engine.programs import format2
from strands_belay.engine.state import clock, descriptions
from strands_belay.engine.state.credentials import may_be_credential
from strands_belay.engine.state.descriptions import Describer, IncomparableError, Variable, digest
from strands_belay.engine.state.held_texts import HeldTexts
from strands_belay.engine.steps.scope import active_scope

_NOT_ASKED = ("cancel_signal", "invocation_context", "idempotency_token", "callback_handler")
_LONGEST_SHOWN = 200
_MOST_READINGS = 20
"""Of the clock, in one part. Any further ones must be the same."""
_FIRST_MESSAGES = 4
"""Only these are searched for the time. A replay gives an agent the later ones as they were."""
_IMPORT_SECONDS = 60
"""A module-level agent's system prompt has the time at which its worker started."""
_SECRET = re.compile(r"(?i)(?<=://)[^/@\s]+(?=@)|(?<=secretstr\()\w+|(?<=secretbytes\()\w+")
_NAME = re.compile(r"""\b(\w+)['"]?(?:: |=)""")
_VALUE = re.compile(r"""'[^']*'?|"[^"]*"?|[^\s&,]+""")


class Asked:
    def __init__(self, in_format_2: Callable[[], str]) -> None:
        self.in_format_2 = in_format_2
        self.tools: set[str] = set()
        """The names of the tools that the call could use."""
        self.harmless_tools: set[str] = set()
        """Those that are read-only, and those that Strands adds for structured output."""
        self.is_harmless = False
        """The call can have no effect to guard."""
        self.arguments: dict[str, Any] = {}
        """A function's, by name."""
        self.shown: dict[str, str] = {}
        self._parts: dict[str, tuple[str, list[str]]] = {}
        """A digest of the text around a part's dates and times, and those."""
        self._releases: list[Callable[[], None]] = []
        self._held_texts, self._since = _held_texts()

    def add(self, part: str, text: str, shown: str | None = None) -> None:
        while part in self._parts:
            part += "'"
        rest, readings = clock.split(text)
        self._parts[part] = digest(rest), readings
        if shown is not None:
            self.shown[part] = _excerpt(part, shown)

    def add_value(self, part: str, value: Any, *, is_shown: bool = False) -> None:
        text = Describer(self._held_texts.script).argument(value)
        self.add(part, text, (value if type(value) is str else text) if is_shown else None)

    def add_settings(self, part: str, value: Any) -> None:
        self.add(part, Describer(self._held_texts.script).held(value))

    def add_variable(self, part: str, variable: Variable) -> None:
        text, release = self._held_texts.take(variable)
        self._releases.append(release)
        self.add(part, text)

    def add_variables_of(self, function: Any, owner: str) -> None:
        for variable in descriptions.variables_of(function, self._held_texts.script):
            self.add_variable(f"`{variable.name}` in {owner}", variable)

    def release(self) -> None:
        """The call has ended, so any further change to what it held is the program's."""
        while self._releases:
            self._releases.pop()()

    @functools.cached_property
    def digest(self) -> str:
        return digest(repr(sorted(self._parts.items())))

    @functools.cached_property
    def shape(self) -> str:
        """A digest that leaves out every date and time."""
        return digest(repr(sorted((part, it[0]) for part, it in self._parts.items())))

    def stored(self, name: str, *, is_agent: bool) -> Json:
        parts = {part: self.digest_of(part) for part in self._parts}
        stored = {"name": name, "is_agent": is_agent, "parts": parts, "shown": self.shown}
        return stored | ({"clock": self._clock, "shape": self.shape} if self._clock else {})

    def differences(self, stored: Json) -> list[str]:
        """The parts in which a recorded ask differs by more than the time that each was made."""
        parts, then = stored["parts"], stored.get("clock", {})
        return [
            part
            for part in self._parts | parts
            if part not in self._parts or parts.get(part) != self.digest_of(part, then.get(part))
        ]

    def digest_of(self, part: str, then: Mapping[str, str] | None = None) -> str:
        """`then` has earlier readings of the clock, which take the places of the part's own."""
        rest, readings = self._parts.get(part, ("", []))
        if not readings:
            return rest[:16]
        now = self._clock.get(part, {})
        earlier = {place: it for place, it in (then or {}).items() if place in now}
        return digest(repr([rest, [earlier.get(str(n), it) for n, it in enumerate(readings)]]))[:16]

    @functools.cached_property
    def _clock(self) -> dict[str, dict[str, str]]:
        """By part and place: what the clock has shown since the program began to run this time."""
        found, now = {}, time.time()
        for part, (_, readings) in self._parts.items():
            spans = [(self._since, now)]
            if readings and part.endswith("system prompt"):
                spans.append((started := _process_start(), min(now, started + _IMPORT_SECONDS)))
            current = [
                (str(place), it)
                for place, it in enumerate(readings)
                if any(clock.is_between(it, *span) for span in spans)
            ]
            if current:
                found[part] = dict(current[:_MOST_READINGS])
        return found


def of_invocation(members: Mapping[str, Any], prompt: Any, options: Mapping[str, Any]) -> Asked:
    ask = Asked(lambda: format2.of_invocation(members, prompt, options))
    given = {name: it for name, it in options.items() if name not in _NOT_ASKED and it is not None}
    state = given.pop("invocation_state", {})
    text = repr(prompt) if type(prompt) is str else _text_of(_without_ids(prompt))
    ask.add("the prompt", text, prompt if type(prompt) is str else text)
    for option, value in given.items():
        if option in ("args", "kwargs"):  # Of a direct tool call.
            ask.add(f"`{option}`", text := Describer().held(value), text)
        else:
            ask.add_settings(f"`{option}`", value)
    if state:
        ask.add_variable("`invocation_state`", Variable("", state, lambda: _apps_own(state)))
    ask.harmless_tools = _names([options.get("structured_output_model")])
    for source, member in members.items():
        _add_member(ask, f"{source}'s" if source else "the", member)
    return ask


def of_function(function: Any, args: Any, kwargs: Any, key: Callable[..., Any] | None) -> Asked:
    name = getattr(function, "__name__", type(function).__name__)
    ask = Asked(lambda: format2.of_function(function, args, kwargs))
    ask.arguments = arguments = _arguments_of(function, args, kwargs)
    ask.add("the function", descriptions.name_of(function))
    try:
        if key:
            ask.add_value("the key", key(*args, **kwargs), is_shown=True)
            return ask
        for parameter, value in arguments.items():
            if parameter == "self":
                ask.add_variable("`self`", Variable("self", value, lambda: arguments["self"]))
            else:
                ask.add_value(f"`{parameter}`", value, is_shown=True)
    except IncomparableError as error:
        ask.release()
        raise InvalidRequestError(
            f"{name!r} was given a {error}, which cannot be compared with a recorded one, so it "
            "was not called. Pass its data instead, or name the call with @once(key=...)."
        ) from None
    ask.add_variables_of(function, name)
    return ask


def of_a_sleep() -> Asked:
    """A sleep is matched by its place alone, since its length is often worked out from a clock."""
    ask = Asked(lambda: "sleep")
    ask.is_harmless = True
    return ask


def _arguments_of(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """By name, so that `pay(5)` and `pay(cents=5)` are one call."""
    try:
        return dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        return {"args": args, "kwargs": kwargs}


def _add_member(ask: Asked, whose: str, member: Any) -> None:
    if not isinstance(member, Agent):
        ask.add(f"{whose} kind", type(member).__qualname__)
        return
    tools, output = member.tool_registry.registry, agent_internals.structured_output_model(member)
    ask.tools |= set(tools)
    ask.harmless_tools |= _names([output])
    settings = [type(member), member.name, member.agent_id, output, member.model.get_config()]
    ask.add_settings(f"{whose} name or model settings", settings)
    ask.add(f"{whose} system prompt", _text_of(member.system_prompt_content), member.system_prompt)
    # The agent may have written more tools into that folder by the time that it is built again.
    if not member.load_tools_from_directory:
        ask.add(f"{whose} tools", names := ", ".join(sorted(tools)), names)
    for name, tool in sorted(tools.items()):
        if not tool_kinds.agent_of(tool):
            ask.add_variables_of(tool_kinds.callable_of(tool) or tool, f"{whose} tool {name}")
    if manager := session_internals.manager_of(member):
        # A session holds this run's own calls by the time that the program runs again.
        ask.add(f"{whose} session", id := str(getattr(manager, "session_id", None)), id)
        return
    if said := _without_ids(member.messages):
        later = digest(_text_of(said[_FIRST_MESSAGES:]))
        ask.add(f"{whose} messages", f"{_text_of(said[:_FIRST_MESSAGES])} x{later}")
    if state := member.state.get():
        ask.add_value(f"{whose} state", state)


def _held_texts() -> tuple[HeldTexts, float]:
    """Those of the calling code, and the time at which that code began to run."""
    scope = active_scope()
    if scope is None or scope.calls is None:
        return HeldTexts(None), time.time()
    spec = scope.tree.attempt.spec
    if isinstance(spec, ProgramSpec) and spec.prints:
        scope.calls.held_texts.script = vars(sys.modules["__main__"])
    else:
        descriptions.note_what_runs_share(spec.factory)
    return scope.calls.held_texts, scope.calls.began_at


@functools.cache
def _process_start() -> float:
    return float(psutil.Process().create_time()) - 1  # The system gives it only roughly.


def _text_of(content: Any) -> str:
    """Messages are nearly all JSON, for which this is many times quicker than a `Describer`."""
    try:
        return json.dumps(
            content, ensure_ascii=False, default=lambda it: {"$": Describer().held(it)}
        )
    except (TypeError, ValueError):
        return Describer().held(content)


def _without_ids(prompt: Any) -> Any:
    """Strands gives each message a random id."""
    if not isinstance(prompt, list):
        return prompt
    return [[it["role"], it["content"]] if "role" in it else it for it in prompt]


def _apps_own(state: Mapping[str, Any]) -> tuple[Json]:
    """In a tuple, so that `HeldTexts` knows the variable by `state` and not by this new dict."""
    items = list(state.items())
    return ({key: it for key, it in items if not agent_internals.is_added_by_strands(key)},)


def _names(models: Iterable[Any]) -> set[str]:
    return {it.__name__ for it in models if it}


def _excerpt(part: str, text: str) -> str:
    """Passwords and keys are hidden, since nothing else stores a `once` function's arguments."""
    if part.startswith("`") and may_be_credential(part):
        return "(hidden)"
    text = _SECRET.sub("(hidden)", text[:2000] + text[2000:][-2000:])
    for name in reversed(list(_NAME.finditer(text))):
        if may_be_credential(name[1]) and (value := _VALUE.match(text, name.end())):
            text = f"{text[: value.start()]}(hidden){text[value.end() :]}"
    half = _LONGEST_SHOWN // 2
    text = text if len(text) <= _LONGEST_SHOWN else f"{text[:half]} … {text[-half:]}"
    return text.encode(errors="replace").decode()
