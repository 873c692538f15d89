"""The arguments and options that several commands share."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import CycloptsError, Group, Parameter, convert

from strands_belay.contract import names
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.labels import parse_labels
from strands_belay.contract.requests.request import IfBusy, Limits, OnLimit

AppName = Annotated[
    str,
    Parameter(
        help="`app.py`, `app.py:name` or `package.module:name`. "
        "The name is that of a plugin, an agent, a factory or a program."
    ),
]
AgentOfApp = Annotated[
    str | None, Parameter(help="One of the plugin's agents. Leave it out after `script.py:agent`.")
]
AgentName = Annotated[str, Parameter(help="The name of an agent or a pipeline.")]
RunId = Annotated[str, Parameter(help="The run's id.")]
ConversationName = Annotated[str, Parameter(help="The conversation's name.")]
NewId = Annotated[
    str | None, Parameter(help="The new run's id. With the same id and request, it attaches.")
]
PromptText = Annotated[str | None, Parameter(help="The prompt, or `-` to read it from stdin.")]
PromptFile = Annotated[Path | None, Parameter(alias="-f", help="Read the prompt from this file.")]
AsJson = Annotated[bool, Parameter(help="Write JSON to stdout.", show_default=False)]
Watch = Annotated[bool, Parameter(help="Follow the run to its end.", show_default=False)]
InlineWorkerApp = Annotated[
    str | None,
    Parameter(
        metavar="APP",
        help="Run it here with this app, on a worker that takes no other run.",
    ),
]
LabelOption = Annotated[list[str] | None, Parameter(metavar="KEY=VALUE")]
LogLevel = Literal["debug", "info", "warning", "error"]
Logs = Annotated[
    LogLevel | None,
    Parameter(env_var="BELAY_LOG_LEVEL", help="Show the worker's log, with its tracebacks."),
]


@Parameter(name="*", group=Group("Temporal", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    address: str | None = None
    """Temporal's host and port. It overrides `TEMPORAL_ADDRESS`."""
    namespace: str | None = None
    """It overrides `TEMPORAL_NAMESPACE`."""
    profile: str | None = None
    """A profile in Temporal's settings file. It overrides `TEMPORAL_PROFILE`."""
    task_queue: Annotated[str, Parameter(env_var="BELAY_TASK_QUEUE")] = names.TASK_QUEUE
    """The task queue of the runs and their workers."""


@Parameter(name="*", group=Group("Temporal", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class OwnerOptions(ConnectionOptions):
    owner: Annotated[str | None, Parameter(env_var="BELAY_OWNER")] = None
    """Act as this owner, and see only their runs and conversations."""


@Parameter(name="*", group=Group("Temporal", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class ClientOptions(OwnerOptions):
    app: Annotated[str | None, Parameter(env_var="BELAY_APP")] = None
    """Connect with this module's `client_options`, such as a codec."""


@Parameter(name="*", group=Group("The run", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    timeout: Annotated[str | None, Parameter(metavar="TIME", allow_leading_hyphen=True)] = None
    """End the run after this long: `90`, `90s`, `1h30m` or `7d`."""
    max_steps: int | None = None
    """Stop the run after this many model replies."""
    max_tokens: int | None = None
    """Stop the run once it has used this many tokens."""
    max_cost: Annotated[float | None, Parameter(metavar="DOLLARS")] = None
    """Stop the run once it has cost this many US dollars."""
    on_limit: OnLimit | None = None
    """At a limit: stop, ask for more, or allow one last reply."""

    def arguments(self) -> dict[str, Any]:
        """For `start` and `resume`."""
        limits: dict[str, Any] = {"steps": self.max_steps, "tokens": self.max_tokens}
        for name, limit in limits.items():
            if limit is not None and limit < 1:
                raise InvalidRequestError(f"--max-{name} must be at least 1, not {limit}.")
        if self.max_cost is not None and not 0 < self.max_cost < math.inf:
            raise InvalidRequestError(f"--max-cost must be above zero, not {self.max_cost:g}.")
        limits |= {"cost": self.max_cost, "on_limit": self.on_limit}
        return {
            "timeout": None if self.timeout is None else parse_duration(self.timeout, "--timeout"),
            "limits": Limits(**limits) if any(limits.values()) else None,
        }


@Parameter(name="*", group=Group("The run", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class LaunchOptions(LimitOptions):
    context: Annotated[str | None, Parameter(metavar="JSON")] = None
    """A value for the agent's factory."""
    client_tools: Annotated[str | None, Parameter(metavar="JSON")] = None
    """A list of tools that you run. The model's call of one becomes a question."""
    notify: Annotated[str | None, Parameter(metavar="URL")] = None
    """Send a webhook here when the run asks a question, and when it ends."""
    priority: int | None = None
    """From 1 to 5. Where runs or model calls wait, 1 goes first. It is 3 by default."""
    label: LabelOption = None
    """A label by which `belay list` finds the run. Repeat it for more."""

    def arguments(self) -> dict[str, Any]:
        context = None if self.context is None else parse_json(self.context, "--context")
        tools = self.client_tools and {
            "client_tools": parse_json(self.client_tools, "--client-tools")
        }
        given = {"context": context, "notify": self.notify} | (tools or {})
        given |= {} if self.priority is None else {"priority": self.priority}
        given |= {"labels": parse_labels(self.label)} if self.label else {}
        return super().arguments() | given


@Parameter(name="*", group=Group("The run", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class TurnOptions(LaunchOptions):
    conversation: str | None = None
    """Make the run a turn of this conversation, which its first turn creates."""
    if_busy: IfBusy = "queue"
    """What to do if another turn of the conversation is running."""
    replace: Annotated[str | None, Parameter(metavar="RUN")] = None
    """Drop this turn and all later ones from the conversation, and take its place."""

    def arguments(self) -> dict[str, Any]:
        if self.if_busy != "queue" and self.conversation is None:
            raise InvalidRequestError("--if-busy needs --conversation.")
        if self.replace is not None and self.conversation is None:
            raise InvalidRequestError("--replace needs --conversation.")
        turn = {"conversation": self.conversation, "if_busy": self.if_busy}
        return (
            super().arguments() | turn | ({} if self.replace is None else {"replace": self.replace})
        )


CONNECTION, OWNER, CLIENT, LIMIT_OPTIONS, LAUNCH_OPTIONS, TURN_OPTIONS = (
    ConnectionOptions(),
    OwnerOptions(),
    ClientOptions(),
    LimitOptions(),
    LaunchOptions(),
    TurnOptions(),
)


def parse_json(text: str, what: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"JSON has no {constant}")

    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"{what} is not JSON: {error}.") from None


def parse_duration(text: str, option: str) -> timedelta:
    with suppress(CycloptsError, ValueError, OverflowError):
        duration: timedelta = convert(timedelta, [f"{text}s" if text[-1:].isdigit() else text])
        if duration > timedelta(0):
            return duration
    raise InvalidRequestError(
        f"{option} must be a time above zero, such as 90s, 30m or 2h, not {text!r}."
    )
