"""What a round found, and what it exercised."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from strands_belay.contract.views.cursors import Cursor
from tests.chaos import script
from tests.chaos.checks.evidence import Evidence


class Violation(NamedTuple):
    check: str
    story: str
    text: str


@dataclass
class Report:
    violations: list[Violation] = field(default_factory=list)
    figures: dict[str, Counter] = field(default_factory=dict)
    evidence: list[Evidence] = field(default_factory=list, repr=False)
    """Of each story that was judged."""

    def violate(self, check, story, text):
        self.violations.append(Violation(check, story, text))

    def count(self, heading, *names):
        self.figures.setdefault(heading, Counter()).update(names)

    def __str__(self):
        lines = [
            f"{heading}: {counts.total()} ("
            + ", ".join(f"{count} {name}" for name, count in counts.most_common())
            + ")"
            for heading, counts in self.figures.items()
            if counts
        ]
        lines += [f"VIOLATED {it.check}, in {it.story}: {it.text}" for it in self.violations]
        return "\n".join([*lines, f"violations: {len(self.violations)}"])


def tally(it, report):
    """What the round exercised. A round in which nothing went wrong would prove nothing."""
    for seen in it.runs:
        result = seen.result
        report.count("runs", result.stop.cause if result.stop else result.status)
        report.count("recoveries", *["rollovers"] * Cursor.parse(seen.events[-1].cursor).segment)
        report.count("recoveries", *["unknown calls"] * len(result.unknown_calls))
        for event in seen.events:
            if event.type == "retrying":
                lost = "worker was lost" in event.reason
                report.count("recoveries", "lost workers" if lost else "other retries")
    late = {request.reply for request, _ in it.late_requests()}
    for id in it.requests:
        fate = "recorded" if id in it.recorded else "late" if id in late else "cut short"
        report.count("model requests", fate)
    report.count("tool calls", *(record.tool for record in [*it.calls, *it.reads]))
    report.count("gateway reconnections", *it.story.reconnects)
    if it.released:
        versions = {request.pid in it.released for request in it.requests.values()}
        served_by = "both" if len(versions) == 2 else "released" if True in versions else "new"
        report.count("stories by version", served_by)
    if it.runs[0].agent == "caller":
        calls = script.answered(it.runs[-1].messages[""], "remote")
        report.count("remote calls", *(result["status"] for _, result in calls))
    report.count("steers", *it.story.steers.values())
    report.count(
        "answers",
        *(
            answer if answer in ("yes", "no") else "other"
            for answer, _ in it.story.answers.values()
        ),
    )
    for turn in it.story.turns:
        result = turn.seen.result
        fate = "steered" if result.steered_into else result.status
        report.count("turns", f"{turn.if_busy} {fate}")
