"""Collects what one replay finds, and ends the replay when it can go no further."""

from typing import NoReturn

from strands_belay.contract.views import run_file as f
from strands_belay.engine.attempt.attempt import Attempt, wait_until_cancelled
from strands_belay.engine.attempt.lifecycle import ExitReason
from strands_belay.replay.comparing import Comparer
from strands_belay.replay.recording import Lane, Recorded, Recording
from strands_belay.replay.report import Difference, DifferenceKind


class Findings:
    attempt: Attempt
    """The latest."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.comparer = recording, Comparer(recording.file.text())
        self.differences: list[Difference] = []
        self.notes: dict[str, None] = {}
        self.step: int | None = None
        """The latest recorded step that the replay has come to."""
        self.is_live = False
        self.is_cut_short = False
        """It has come to something that the recording lacks."""
        self.is_at_the_end = False
        """It has come to where the recorded run was stopped, or had got to."""

    def differs(
        self,
        kind: DifferenceKind,
        source: str,
        summary: str,
        diff: str = "",
        at: Recorded | None = None,
    ) -> None:
        """A system prompt that differs in the same way at every step is one difference."""
        step = at.step if at else self.step
        found = Difference(kind=kind, step=step, source=source, summary=summary, diff=diff)
        with self.recording.lock:
            is_known = any((it.summary, it.diff) == (summary, diff) for it in self.differences)
            if not (is_known or self.is_cut_short):
                self.differences.append(found)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def end_with(self, kind: DifferenceKind, source: str, summary: str, diff: str = "") -> None:
        self.differs(kind, source, summary, diff)
        self.is_cut_short = True
        self._end()

    async def lacks(
        self, lane: Lane, kind: DifferenceKind, source: str, summary: str, diff: str = ""
    ) -> NoReturn:
        """The code asks for something that the recording does not have."""
        recording = self.recording
        if self.is_past_the_end(lane):
            # Other agents may have got further before the run ended.
            await recording.until(recording.is_used_up)
            self.end_at_the_end()
        else:
            self.end_with(kind, source, summary, diff)
        await wait_until_cancelled()

    def is_past_the_end(self, lane: Lane) -> bool:
        recording = self.recording
        is_unfinished = recording.file.run.status != "completed" and not self.is_live
        return is_unfinished and not recording.unused(f.ModelRequest, lane)

    def end_at_the_end(self) -> None:
        self.is_at_the_end = True
        self._end()

    def _end(self) -> None:
        # A stop would cancel remote tasks and fire the hooks that end an invocation.
        self.attempt.request_exit(ExitReason.FENCED, urgent=True)
