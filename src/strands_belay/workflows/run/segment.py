"""Decides when a run's history is large enough to roll over."""

from dataclasses import dataclass

from temporalio import workflow

from strands_belay.contract import sizes
from strands_belay.contract.journal.state import State
from strands_belay.workflows import patches

_MAX_EVENTS = 10_000
_LEAST_GROWTH = 8 * sizes.MIB
_MAX_BYTES = 28 * sizes.MIB


@dataclass(frozen=True)
class SegmentStart:
    """The size of history and the count of steps once the earlier work had been copied in."""

    size: int
    steps: int

    @classmethod
    def now(cls, state: State) -> "SegmentStart":
        return cls(workflow.info().get_current_history_size(), state.steps)

    def room(self) -> int:
        """Bytes that can still be written before the run should roll over."""
        full_at = min(self.size + max(self.size, _LEAST_GROWTH), _MAX_BYTES)
        return full_at - workflow.info().get_current_history_size()

    def is_rollover_suggested(self, state: State) -> bool:
        """Whether Temporal suggests a rollover, and one would help.

        A large checkpoint alone can bring on the suggestion. To copy it after every step would
        make storage grow with the square of the run, so the history must have doubled first.
        """
        info = workflow.info()
        return (
            info.is_continue_as_new_suggested()
            and state.steps > self.steps
            and info.get_current_history_size() >= 2 * self.size
        )

    def is_full(self, state: State) -> bool:
        return workflow.info().get_current_history_length() > _MAX_EVENTS or (
            self.is_rollover_suggested(state) and workflow.patched(patches.HEED_SUGGESTED_ROLLOVER)
        )
