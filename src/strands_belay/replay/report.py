"""What a replay found."""

from typing import Any, Literal

from pydantic import Field

from strands_belay.contract.views.models import Usage, View
from strands_belay.contract.wire import Json, Wire

DifferenceKind = Literal[
    "system_prompt", "tools", "messages", "call", "question", "step", "result", "error"
]


class Difference(Wire):
    """One place in which the code does not do what the recorded run did.

    After `system_prompt`, `tools` or `messages`, the replay goes on with the recorded reply, and
    only an agent's first difference in `messages` is shown. A `call` or a `question` is new,
    changed or no longer made, and ends the replay if the file has no result or answer for it. A
    `step` is a further reply or a missing one, and ends it. `result` and `error` are about how the
    run ends.
    """

    kind: DifferenceKind
    step: int | None = None
    """The recorded step that it is in, or else the last one before it."""
    source: str = ""
    summary: str
    diff: str = ""
    """A unified diff, from the recording to the code."""

    @property
    def heading(self) -> str:
        place = ", ".join(filter(None, [f"Step {self.step}" if self.step else "", self.source]))
        return f"{place}: {self.summary}" if place else self.summary

    def __str__(self) -> str:
        return f"{self.heading}\n{self.diff}".rstrip()

    __repr__ = __str__  # This is what pytest shows for `assert not report.differences`.


class LiveStep(Wire):
    """A reply that the real model gave."""

    source: str = ""
    text: str = ""
    calls: list[Json] = Field(default_factory=list)
    """Each has a `name` and an `input`."""


class ReplayReport(View):
    run: str
    differences: list[Difference] = Field(default_factory=list)
    """In the order in which they came. A replay goes on for as long as the recording fits."""
    notes: list[str] = Field(default_factory=list)
    """What could not be compared, and changes that do not count as a difference."""
    steps: int = 0
    """How many recorded replies were used."""
    text: str = ""
    """The answer, if the replay got that far."""
    output: Any = None
    live_steps: list[LiveStep] = Field(default_factory=list)
    live_usage: Usage = Usage()
    tools_run: list[str] = Field(default_factory=list)
    """One name for each call that was really made."""
    children: list["ReplayReport"] = Field(default_factory=list)
    """Those of the runs that it started. Their differences are in `differences` too."""
