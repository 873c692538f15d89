"""Messages between Belay's own workflows and activities, and how a workflow's input is read."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic import ValidationError

from strands_belay.contract import budget, names
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal.entries import Base, Claim, Entry, parse_entry
from strands_belay.contract.journal.fold import check_format
from strands_belay.contract.journal.state import FORMAT, Checkpoint, Failure, State
from strands_belay.contract.requests import webhooks
from strands_belay.contract.requests.request import (
    DEFAULT_PRIORITY,
    IfBusy,
    Limits,
    Request,
    SharedBudget,
    StopMode,
)
from strands_belay.contract.views.models import Cause, Status
from strands_belay.contract.wire import Json, Wire

CARRIED = "carried"
"""The only key of the input that a run gives its next segment.

Some stored resumes have it beside their request, with only a format in it.
"""

# Error types with which the workflow turns down a commit.
FENCED = "Fenced"
STOPPING = "Stopping"

OPERATOR_HOLD = "OperatorHold"
"""The error type with which the agent activity ends when an operator has paused or reset it."""

HandoverCause = Literal[
    "shutdown", "operator", "fenced", "test", "stale", "answered", "suspect", "away"
]
"""With "away", the worker whose own queue was tried did not take the activity in time."""

NO_INPUT = "no_input"
"""The key that marks the result of a long run that nobody steered or answered."""
LONG_RUN_STEPS = 50

TASK_TIMEOUT_SECONDS = 4
"""How long a dead worker can sit on a workflow task."""
LARGE_TASK_TIMEOUT_SECONDS = 30
"""The same for a workflow with megabytes of history to replay."""


def open_state(
    id: str, workflow: str, args: Sequence[Any], now: float
) -> tuple[State, Request | None]:
    """The state at the start of a segment, and the request if the segment is the first.

    Bad input leaves its error in `failure`, so that the run ends like any other.
    """
    value = args[0] if len(args) == 1 else None
    state = State(id=id, format=FORMAT, started_at=now, updated_at=now)
    try:
        if isinstance(value, dict) and isinstance(value.get(CARRIED), dict):
            carried = value[CARRIED]
            check_format(carried.get("format", FORMAT))
            with suppress(ValidationError):
                return State.model_validate(carried | {"format": FORMAT}), None
            if carried.keys() == {"format"}:
                value = {key: it for key, it in value.items() if key != CARRIED}
        if isinstance(value, dict) and workflow != names.RUN_WORKFLOW:
            value = {"agent": workflow, **value}
        request = Request.parse(value, "run input")
        request.check_owner(id)
    except ValueError as error:
        state.failure = Failure(type=InvalidRequestError.__name__, message=str(error))
        return state, None
    state.fingerprint = request.fingerprint()
    state.agent = request.agent or ""
    state.conversation, state.owner = request.conversation, request.owner
    state.context, state.limits = request.context, request.limits
    state.client_tools, state.share = request.client_tools, request.share
    state.limits_by, state.budgets = request.limits_by, request.budgets
    state.priority, state.running = request.priority, request.running
    state.shared_state, state.labels = request.shared_state, request.labels
    state.pinned_to = names.pinned_queue(id) if request.pinned else ""
    state.webhooks = {webhooks.OWN: request.notify} if request.notify else {}
    state.deadline = now + request.timeout_seconds if request.timeout_seconds else None
    state.resumes, state.origin = request.resume is not None, request.resume
    state.is_fork = request.is_fork
    state.loaded = request.resume is None and request.conversation is None
    state.checkpoint = Checkpoint(prompt=request.prompt)
    return state, request


class Memo(Wire):
    """What a listing knows of a run. Its only text from a person is the labels."""

    agent: str = ""
    status: Status = "queued"
    conversation: str | None = None
    cause: Cause | None = None
    owner: str | None = None
    paused: bool = False
    """It is waiting, and has no question for people."""
    unknown_calls: int = 0
    """Counted only at its end."""
    cost: float | None = None
    """The same: a memo that changed with each step would double the history."""
    labels: dict[str, str] = {}
    version: str | None = None


class ParentRun(Wire):
    """The workflow that started a run as its child."""

    id: str
    run_id: str


class Spender(Wire):
    """What the agent activity needs, to apply the run's budgets before it reads the run's state."""

    owner: str | None = None
    asks_for: Limits | None = None
    """Until the run has begun: the limits that its owner gave."""
    budgets: list[SharedBudget] = []
    spent: dict[str, float] = {}
    running: int | None = None
    priority: int = DEFAULT_PRIORITY
    started_at: float = 0
    kept: str = ""
    """The id of the attempt that is kept alive, which a wait in the queue must not lose."""

    @classmethod
    def of(cls, state: State) -> "Spender | None":
        """None for a run that has only limits of its own."""
        if not (state.owner or state.budgets or state.running):
            return None
        return cls(
            owner=state.owner,
            asks_for=state.limits if state.limits_by == "owner" and not state.begun else None,
            budgets=state.budgets,
            spent=budget.used_by(state),
            running=state.running,
            priority=state.priority,
            started_at=state.started_at,
            kept=state.kept.id if state.kept else "",
        )


class AttemptInput(Wire):
    """The input of the agent activity."""

    agent: str
    claim: Claim
    snapshot: Json | None = None
    """The state, when it is small. Otherwise the activity folds it from history."""
    state: Json | None = None
    """Where format 1 has the snapshot. Some inputs in format 2 have a stand-in with no id here."""
    writes: int = 0
    """Updates that this segment has used."""
    room: int = 0
    """Bytes of history to write before the run should roll over."""
    missing_for: float = 0
    """The seconds for which every worker that took the run has lacked its agent."""
    notify: str | None = None
    """Until the run has begun: its webhook's address, which the worker may have to refuse."""
    parent: ParentRun | None = None
    spender: Spender | None = None
    task_queue: str = ""
    """The workflow's, if the activity is on a worker's own queue."""

    @property
    def starting_state(self) -> Json | None:
        """The snapshot, in whichever format the input is."""
        return self.state if self.state and self.state.get("id") else self.snapshot


class AttemptResult(Wire):
    """The result of an activity that writes to a run's journal."""

    kind: Literal[
        "done", "stopped", "waiting", "queued", "rollover", "handover", "error", "pipeline"
    ]
    entries: list[Json] = []
    """What it had yet to write. They ride here because a draining worker runs no workflows."""
    failure: Failure | None = None
    workflow: str | None = None
    """The pipeline's workflow type."""
    memo: Json = {}
    """From the load of a resume or a fork: the memos by which a listing finds its origin."""
    cause: HandoverCause | None = None
    """Why the attempt handed the run over. Format 1 leaves this out."""


def read_result(value: Any) -> tuple[AttemptResult, list[Entry]]:
    """An activity's result and its entries. One that cannot be read counts as a failure."""
    try:
        result = AttemptResult.model_validate(value)
        return result, [parse_entry(entry) for entry in result.entries]
    except (KeyError, TypeError, ValueError):
        message = (
            "The workflow cannot read an activity's result. Give every worker on the task queue "
            "the same data converter and the same version of Belay."
        )
        failure = Failure(type="UnreadableResult", message=message, retryable=True)
        return AttemptResult(kind="error", failure=failure), []


class PollRequest(Wire):
    """The input of the update that the activity keeps open: what it knows already."""

    claim: int
    stop: StopMode | None = None
    steers: list[str] = []
    answered: list[str] | None = None
    """The ids of the questions whose answers it has. Format 1 leaves this out, and gets none."""


class PollReply(Wire):
    """What the workflow tells the activity."""

    fenced: bool = False
    stop: StopMode | None = None
    stopped_at: float | None = None
    steers: dict[str, str] = {}
    answers: Json = {}
    answered: list[str] = []
    """What the next request is to say."""
    rollover: bool = False
    """Temporal suggests a new history, so the attempt should end at its next step boundary."""


class Retryable(Wire):
    """The input of an activity that prepares a run, and that the workflow tries again."""

    retry: Claim | None = None
    """Counts and shows the failure of the last try. It leaves the claim's number as it is."""


class Load(Retryable):
    """Where a run's work is to be copied from."""

    segment: str | None = None
    """The Temporal run id of this run's previous segment."""
    resume: str | None = None
    conversation: str | None = None
    has_prompt: bool = True
    from_step: int | None = None


class Join(Retryable):
    """A run asks for a turn in a conversation."""

    conversation: str
    run: str
    if_busy: IfBusy = "queue"
    replace: str | None = None
    agent: str = ""
    owner: str | None = None


class Verdict(Wire):
    """The conversation's reply."""

    verdict: Literal[
        "go", "go_from_base", "queued", "busy", "steer", "closed", "dropped", "unknown_turn"
    ]
    """Only stored histories have `go_from_base`, which means the same as `go`."""
    current: str | None = None
    failure: Failure | None = None
    """With `busy`: why the conversation could not copy the work of the turn before."""
    base: Base | None = None
    """With the turn: the context. Format 1 leaves it out, and the run then loads a copy."""

    @property
    def gives_the_turn(self) -> bool:
        return self.verdict in ("go", "go_from_base")


class Forward(Retryable):
    """A prompt to hand to the running turn as a steer."""

    run: str
    id: str
    text: str


class ShareRequest(Wire):
    """A run tells its pipeline that a budget is spent, and asks what to do."""

    run: str
    question: str
    spent: dict[str, float]
    budget: SharedBudget | None = None
    """As the run knows it. Format 2 leaves this out, and asks for another share."""


class Collect(Wire):
    """A conversation in format 1 asks for the work of a turn, or of its own previous segment."""

    run: str | None = None
    segment: str | None = None
    leaving: bool = False
    """The turn has said that it is ending, so its end is worth waiting for."""


class Collected(Wire):
    ended: bool = True
    entries: list[Json] = []
    """A `LoadedCheckpoint`, or the `Unpack` of one. Empty when there is nothing new to keep."""
