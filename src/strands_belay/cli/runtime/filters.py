"""The options by which `list`, `export` and the bulk commands choose runs."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from cyclopts import Group, Parameter

from strands_belay.cli.runtime.options import LabelOption, parse_duration
from strands_belay.client import Belay
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.labels import parse_labels
from strands_belay.contract.views.models import RunSummary, Status


@dataclass(frozen=True, kw_only=True)
class CommonFilters:
    status: Status | None = None
    """Only runs with this status."""
    agent: str | None = None
    """Only runs of this agent."""
    conversation: str | None = None
    """Only turns of this conversation."""
    label: LabelOption = None
    """Only runs with this label. Repeat it for more."""

    def arguments(self) -> dict[str, Any]:
        exact = {"status": self.status, "agent": self.agent, "conversation": self.conversation}
        return {**exact, "labels": parse_labels(self.label or ())}


@Parameter(name="*", group=Group("Which runs", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class ListFilters(CommonFilters):
    search: Annotated[str | None, Parameter(metavar="TEXT")] = None
    """Only runs with this in their id, or in a label's value."""
    app_version: Annotated[str | None, Parameter(metavar="VERSION")] = None
    """Only runs whose latest attempt had this version of the app."""
    after: Annotated[str | None, Parameter(metavar="TIME")] = None
    """Only runs that started since then: `2h` ago, `2026-03-02` or `2026-03-02T14:00Z`."""
    before: Annotated[str | None, Parameter(metavar="TIME")] = None
    """Only runs that started before then."""

    def runs(self, belay: Belay) -> AsyncIterator[RunSummary]:
        return belay.list(
            **self.arguments(),
            search=self.search,
            version=self.app_version,
            started_after=_moment(self.after, "--after"),
            started_before=_moment(self.before, "--before"),
        )


EVERY_RUN = ListFilters()


def _moment(text: str | None, option: str) -> datetime | None:
    """A time with no zone is local, as a listing's times are."""
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone()
    with suppress(InvalidRequestError, OverflowError):
        return datetime.now(UTC) - parse_duration(text, option)
    raise InvalidRequestError(
        f"{option} must be a time ago, such as 2h, or one such as 2026-03-02 or "
        f"2026-03-02T14:00Z, not {text!r}."
    )
