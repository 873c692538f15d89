"""The phases of an attempt, as a pure state machine.

| Phase        | New calls                              | Results recorded     |
|--------------|----------------------------------------|----------------------|
| RUNNING      | all                                    | yes                  |
| FINISHING    | within a step under way, unless stopped | yes                  |
| INTERRUPTING | none                                   | protected calls only |
| CLEANING_UP  | none                                   | no                   |
| CLOSED       | none                                   | no                   |
"""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

from strands_belay.contract.journal.state import Failure


class AttemptPhase(IntEnum):
    RUNNING = auto()
    FINISHING = auto()
    INTERRUPTING = auto()
    CLEANING_UP = auto()
    CLOSED = auto()


class ExitReason(IntEnum):
    """Why an attempt is to end. When there are several reasons, the one listed last wins."""

    TEST_MOVE = auto()
    """The test option `move_after_every_step`."""
    SHUTDOWN = auto()
    """The worker is draining."""
    ROLLOVER = auto()
    OPERATOR = auto()
    """Someone paused or reset the activity in Temporal."""
    WAITING = auto()
    """Every agent that is left is waiting for a person, a time or another worker."""
    TRANSIENT_ERROR = auto()
    STOPPED = auto()
    PERMANENT_ERROR = auto()
    DONE = auto()
    FENCED = auto()
    """Another attempt has the run, or the workflow has closed."""


@dataclass(frozen=True)
class ExitRequested:
    exit: ExitReason
    urgent: bool = False
    """What is under way is to be interrupted, and not waited for."""
    failure: Failure | None = None


class Attachment(Enum):
    """An attempt that is kept alive outlasts its activity, and is taken up by the next."""

    ATTACHED = auto()
    DETACHING = auto()
    """The history is full. New steps wait, so that the activity can return once all is idle."""
    DETACHED = auto()
    """No activity has it. New steps wait, and what it adds to the journal is held."""


class Standing(Enum):
    """What an open call needs of its attempt. Each kind of call derives it from its own phase."""

    IDLE = auto()
    """It only waits for the calls inside it, or a later attempt can take its work up."""
    PAUSED = auto()
    """It waits for an answer, and a later attempt could go on waiting in its place."""
    BRIEFLY_PAUSED = auto()
    """The same, but the answer is near, and so is not worth a move."""
    BETWEEN_CALLS = auto()
    """A program's own code is running, which a later attempt would run again."""
    WORKING = auto()
    NEARLY_DONE = auto()
    """If it were cancelled now, a result or a remote task's id would be lost."""
    PROTECTED = auto()
    """Its policy lets it finish through a stop."""
    PROTECTED_ELSEWHERE = auto()
    """The same, for work that a later attempt can take up."""

    @property
    def is_a_pause(self) -> bool:
        return self in (Standing.PAUSED, Standing.BRIEFLY_PAUSED)

    @property
    def blocks_exit(self) -> bool:
        """An exit that is not urgent waits for the call."""
        return self in (Standing.WORKING, Standing.NEARLY_DONE, Standing.PROTECTED)

    @property
    def keeps_the_worker(self) -> bool:
        """The attempt does not end for the sake of a pause elsewhere in the run."""
        return self.blocks_exit or self in (Standing.BRIEFLY_PAUSED, Standing.BETWEEN_CALLS)

    @property
    def stop_grace(self) -> float | None:
        """The seconds that even an urgent exit waits. None is for as long as the call takes."""
        if self in (Standing.PROTECTED, Standing.PROTECTED_ELSEWHERE):
            return None
        return 2.0 if self is Standing.NEARLY_DONE else 0


class Milestone(Enum):
    """What the attempt's runner reports as it shuts the attempt down, and the phase that ends."""

    NO_CALL_BLOCKS_EXIT = AttemptPhase.FINISHING
    PROTECTED_CALLS_ENDED = AttemptPhase.INTERRUPTING
    CLEANED_UP = AttemptPhase.CLEANING_UP
    """All has ended, or the time for that has run out."""


Event = ExitRequested | Milestone


@dataclass(frozen=True)
class AttemptLifecycle:
    phase: AttemptPhase = AttemptPhase.RUNNING
    exits: frozenset[ExitReason] = frozenset()
    """Every reason to end that has been given."""
    failure: Failure | None = None
    """That of the winning reason, if it is an error."""

    @property
    def exit(self) -> ExitReason | None:
        return max(self.exits, default=None)

    @property
    def stopped(self) -> bool:
        return ExitReason.STOPPED in self.exits

    @property
    def starts_steps(self) -> bool:
        """An agent may begin a model call, or the hooks of a tool call."""
        return self.phase is AttemptPhase.RUNNING

    @property
    def continues_steps(self) -> bool:
        """A step whose hooks have fired may make its call, and so may an agent inside a tool."""
        return self.phase <= AttemptPhase.FINISHING and not self.stopped

    @property
    def is_interrupted(self) -> bool:
        """Tasks are being cancelled, and what Strands makes of that is not to be recorded."""
        return self.phase >= AttemptPhase.INTERRUPTING

    @property
    def ends_the_run(self) -> bool:
        """No later attempt of this run will carry on from here."""
        return self.stopped or self.exit in (ExitReason.PERMANENT_ERROR, ExitReason.DONE)

    @property
    def is_moving(self) -> bool:
        """It is being cut short, and a later attempt will carry on from here."""
        return self.is_interrupted and not self.ends_the_run


def transition(state: AttemptLifecycle, event: Event) -> AttemptLifecycle:
    """A phase only moves forward. A milestone that is not the next one changes nothing."""
    if isinstance(event, Milestone):
        is_next = state.phase is event.value
        return replace(state, phase=AttemptPhase(state.phase + 1)) if is_next else state
    wins = state.exit is None or event.exit > state.exit
    phase = AttemptPhase.INTERRUPTING if event.urgent else AttemptPhase.FINISHING
    return AttemptLifecycle(
        phase=max(state.phase, phase),
        exits=state.exits | {event.exit},
        failure=event.failure if wins else state.failure,
    )
