"""How an app describes its agents and their tools."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any, Literal

from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.request import MAX_SECONDS, Limits, Role
from strands_belay.contract.wire import encode, size_of

OnCrash = Literal["report", "retry", "ask"] | Callable[[dict[str, Any], str], Any]


@dataclass(frozen=True)
class RunContext:
    """What a factory is told about the run that it builds an agent for."""

    run_id: str
    attempt: int = 1
    """One more than the number of crashes and retries so far."""
    context: Any = None
    """The JSON that the caller passed as `context`."""
    conversation: str | None = None
    owner: str | None = None
    """Whose run it is. None for a run that the operator started."""


@dataclass(frozen=True, kw_only=True)
class ToolPolicy:
    """What a crash, a stop and the clock do to calls of one tool."""

    on_crash: OnCrash | None = None
    """Left out, it is "retry" for an MCP tool marked read-only or idempotent, else "report".

    With "ask" a person says what became of the call. So does a function, which is given the call
    and its idempotency key. Either answers `{"result": ...}`, "retry" or "unknown".
    """
    on_stop: Literal["interrupt", "finish"] = "interrupt"
    timeout: timedelta | None = None
    isolate: bool = False
    """The call runs in a process of its own, which a stop can kill."""
    read_only: bool = False
    """The call has no effect to guard. It waits for no permit, and runs again after a crash."""

    def __post_init__(self) -> None:
        if self.read_only:
            if self.on_crash not in (None, "retry") or self.on_stop == "finish":
                raise InvalidRequestError(
                    "A read-only call is always retried and interrupted. Leave out on_crash and "
                    "on_stop, or else read_only."
                )
            object.__setattr__(self, "on_crash", "retry")
        if callable(self.on_crash):
            _check_settles(self.on_crash)
        elif self.on_crash not in (None, "report", "retry", "ask"):
            raise InvalidRequestError(
                f"on_crash is 'report', 'retry', 'ask' or a function, not {self.on_crash!r}."
            )
        if self.on_stop not in ("interrupt", "finish"):
            raise InvalidRequestError(f"on_stop is 'interrupt' or 'finish', not {self.on_stop!r}.")
        if self.timeout is not None:
            check_duration("timeout", self.timeout)


@dataclass(frozen=True)
class AgentSpec:
    """An agent or a program, with the policies and the default budget of its runs."""

    factory: Callable[..., Any]
    """An `Agent`, `Graph` or `Swarm`, or a function of nothing or a `RunContext` that builds one.

    In `programs=`, it is the program.
    """
    _: KW_ONLY
    tools: Mapping[str, ToolPolicy] = field(default_factory=dict)
    """By tool name, or by `sub-agent/tool` to single one out."""
    limits: Limits | None = None
    """The budget of each run. An owner can lower it, and only the operator can raise it."""
    answered_by: Role = "owner"
    """With "operator", a run's owner cannot answer its questions, such as an approval."""
    description: str | None = None
    """For listings and A2A cards. Left out, it is the factory's docstring."""
    text_interval: timedelta | None = timedelta(milliseconds=250)
    """How often streamed text is written. With None, only what the hooks leave is ever stored."""
    invocation_state: Callable[[RunContext], Any] | None = None
    """Gives the dict that tools and hooks get. It is called for each attempt, and never stored."""
    answer_timeout: timedelta | None = None
    """How long a question stays open. Then it gets `default_answer`, or else the run stops."""
    default_answer: Any = None
    """For the agents' own interrupts. Belay's questions have no default."""
    model_timeout: timedelta | None = timedelta(minutes=10)
    """The longest that a model may send nothing. Past it, the call is retried."""
    prices: Sequence[Any] = ()
    """Strands' `ModelPrice`s. They take the place of the price table's."""

    def __post_init__(self) -> None:
        if not callable(self.factory):
            raise InvalidRequestError(
                "Give an Agent, a Graph, a Swarm or a function, "
                f"not {type(self.factory).__name__!r}."
            )
        if self.invocation_state is not None and not callable(self.invocation_state):
            raise InvalidRequestError(
                "invocation_state must be a function of the RunContext, such as "
                f"lambda run: {{...}}, not {type(self.invocation_state).__name__!r}."
            )
        for name, policy in self.tools.items():
            if not isinstance(policy, ToolPolicy):
                raise InvalidRequestError(f"The policy for {name!r} must be a ToolPolicy.")
        for name in ("text_interval", "answer_timeout", "model_timeout"):
            if getattr(self, name) is not None:
                check_duration(name, getattr(self, name))
        if self.default_answer is not None and self.answer_timeout is None:
            raise InvalidRequestError("default_answer needs an answer_timeout.")
        sizes.check_note(size_of(encode(self.default_answer)), "default_answer")
        if self.answered_by not in ("owner", "operator"):
            raise InvalidRequestError(
                f"answered_by is 'owner' or 'operator', not {self.answered_by!r}."
            )
        if self.limits is not None:
            object.__setattr__(self, "limits", Limits.parse(self.limits, "limits"))


@dataclass(frozen=True)
class ProgramSpec(AgentSpec):
    """The spec of an entry in `programs=`."""

    prints: bool = field(default=False, kw_only=True)
    """Agents keep Strands' printing callback handler, as a script's user expects."""
    returns_interrupts: bool = field(default=False, kw_only=True)
    """An interrupted agent returns to the program, as in plain Strands, and the run asks nobody."""


def check_duration(name: str, value: object) -> None:
    if not isinstance(value, timedelta) or value <= timedelta(0):
        raise InvalidRequestError(f"{name} must be a timedelta above zero, not {value!r}.")
    if value.total_seconds() > MAX_SECONDS:
        raise InvalidRequestError(f"{name} must be at most 100 years, not {value.days:,} days.")


def _check_settles(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind({}, "key")
    except TypeError:
        raise InvalidRequestError(
            "A function in on_crash must take the call and its idempotency key."
        ) from None
