"""The entries of a journal. A field added later needs a default."""

from typing import Any, ClassVar, Literal

from strands_belay.contract.journal.changes import Change
from strands_belay.contract.journal.state import (
    DEFAULT_MAX_ATTEMPTS,
    FORMAT,
    ActivityCall,
    Checkpoint,
    CutBy,
    EarlierChild,
    Failure,
    Position,
)
from strands_belay.contract.requests.client_tools import ClientTool
from strands_belay.contract.requests.request import Limits, Prompt, Role, SharedBudget, StopMode
from strands_belay.contract.requests.webhooks import Webhook
from strands_belay.contract.views.models import (
    Cause,
    Child,
    Ending,
    File,
    PauseKind,
    RunResult,
    ToolStatus,
    Usage,
)
from strands_belay.contract.wire import Json, Wire, stored_as

_KINDS: dict[str, type["Entry"]] = {}
TOKENS = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "totalTokens": "total_tokens",
    "cacheReadInputTokens": "cache_read_tokens",
    "cacheWriteInputTokens": "cache_write_tokens",
}
"""The fields of `Usage` by Strands' names for them, in the order in which counts are stored."""


Timing = list[float] | None
"""When a call began by its worker's clock, and how many seconds it took."""


def timing(began: float, ended: float) -> Timing:
    return [round(began, 3), round(max(ended - began, 0), 3)]


class Entry(Wire):
    tag: ClassVar[str]

    def __init_subclass__(cls, *, tag: str) -> None:
        super().__init_subclass__()
        cls.tag = tag
        _KINDS[tag] = cls

    def wire(self) -> Json:
        return {"t": self.tag, **super().wire()}


def parse_entry(value: Json) -> Entry:
    return _KINDS[value["t"]].model_validate(value)


# Written by the agent activity.


class AttemptStarted(Entry, tag="hello"):
    """A worker has begun an attempt. Its settings reach the workflow through history."""

    max_attempts: int = DEFAULT_MAX_ATTEMPTS
    format: int = 1
    kept_alive: bool = False
    """It goes on with the live objects of the attempt before."""
    worker: str = ""
    version: str | None = None
    """That of the app, from `BelayPlugin(version=)`."""


class Stay(Entry, tag="stay"):
    """The activity is returning, and the run or its conversation is to come back to its worker."""

    queue: str
    id: str = ""
    """Set if the attempt is kept alive there."""


class Wake(Entry, tag="wake"):
    """An attempt that is kept alive has work to do, though nothing has been answered."""

    id: str


class Text(Entry, tag="text"):
    text: str
    source: str = ""
    reasoning: bool = False


class Told(Entry, tag="told"):
    """How an agent's next request to its model differs from its last. See `told.py`."""

    source: str = ""
    uses: dict[str, str] | None = None
    """The digest of each part, by its name. They hold until the source's next `uses`."""
    parts: Json = {}
    """By digest: those that the segment lacks."""
    messages: list[Any] | None = None
    """For this request alone: an edit of the family's last such messages, then the record's."""
    before: int = 0
    """How many the first of those two lists has."""


class FailedTry(Entry, tag="failed_try"):
    """A request to a model gave no reply."""

    source: str = ""
    at: Timing = None
    error: str | None = None
    """Its class, as `module:name`. None if the request was cut short, as by a stop."""
    message: str = ""
    retryable: bool = False


class Summary(Entry, tag="summary"):
    """The reply to a model call that is no step. A `Spend` has its usage."""

    source: str = ""
    content: Any
    stop_reason: str = "end_turn"
    at: Timing = None


class LiveReply(Entry, tag="live"):
    """Readers can get the text of an agent's next reply under this id, ahead of the journal."""

    id: str
    source: str = ""


class ModelWait(Entry, tag="model_wait"):
    """A call waits for its turn at a model. With no `model`, it has stopped waiting."""

    id: str
    source: str = ""
    model: str | None = None


class Discard(Entry, tag="discard"):
    """Strands threw a reply away and is asking the model again."""

    source: str = ""
    usage: Usage = Usage()
    at: Timing = None
    """Set if the reply was whole."""


class Rewrite(Entry, tag="rewrite"):
    """A hook changed the text of an agent's latest recorded reply after it had streamed."""

    text: str
    source: str = ""


class Step(Entry, tag="step"):
    """A model's reply is in its agent's messages."""

    source: str = ""
    tokens: list[int] = [0, 0, 0]
    """Input, output and total, and then those read from and written to a cache, if any were."""
    stop_reason: str = "tool_use"
    cost: float | None = None
    wraps_up: str | None = None
    """The key of its invocation, if this is the last reply that the budget allows that."""
    at: Timing = None
    edited: bool = False
    """The agent's hooks or middleware have changed the reply."""

    @classmethod
    def of(cls, usage: Usage, **fields: Any) -> "Step":
        tokens = [getattr(usage, name) for name in TOKENS.values()]
        return cls(tokens=tokens if any(tokens[3:]) else tokens[:3], cost=usage.cost, **fields)

    @property
    def usage(self) -> Usage:
        return Usage(**dict(zip(TOKENS.values(), self.tokens, strict=False)), cost=self.cost)


class Spend(Entry, tag="spend"):
    """A model call that is no step, such as one for a summary."""

    usage: Usage


class ShareBudget(Entry, tag="share"):
    """From here on the run's own budget is in a ledger, on which its background runs draw too."""

    budget: SharedBudget


class Enqueue(Entry, tag="enqueue"):
    """The run's owner has as many runs at work as they may."""


class WrapUp(Entry, tag="wrap_up"):
    """The budget is spent, and each agent at work may give one last reply."""


class Edit(Entry, tag="edit"):
    """A change to one agent's record. `messages.py` describes `messages`."""

    source: str = ""
    messages: list[Any] | None = None
    put: Json = {}
    extend: dict[str, list[Any]] = {}
    drop: list[str] = []
    steers: list[str] = []
    """The ids of the steers that these messages took in."""


class Enter(Entry, tag="enter"):
    """An invocation's prompt is in its agent's messages, or the state of its swarm has changed."""

    invocation: str = stored_as("visit", default="")
    source: str = ""
    multi_agent: bool = stored_as("team", default=False)
    handoff: Any = None
    keeps_prompt: bool = False
    """The run's prompt is to stay in the checkpoint, as `original_prompt`."""


class Exit(Entry, tag="exit"):
    """An invocation has finished."""

    invocation: str = stored_as("visit", default="")
    source: str = ""
    stop_reason: str = "end_turn"
    message: Any = None
    """None stands for the last of the agent's messages."""
    passes_on: bool = False
    """It ends with interrupts for the invocation above it, and its agent is to go on afterwards."""
    output: Any = None
    result: Any = None


class Abort(Entry, tag="abort"):
    """A node or an invocation that a program made has raised, or the program has cancelled it."""

    source: str
    status: Literal["failed", "stopped"] = "failed"
    invocation: str = ""
    error: Any = None
    """See `InvocationRecord.error`."""


class Forget(Entry, tag="forget"):
    """Nothing will replay the calls that were made inside a tool call, so their records go."""

    key: str
    sources: list[str] = []


class Decide(Entry, tag="decide"):
    """What a graph's edge condition said."""

    key: str
    value: bool


class Call(Entry, tag="call"):
    """Asks for a permit to run a tool. Once the workflow is stopping, it refuses the batch."""

    key: str
    id: str
    name: str
    source: str = ""
    protected: bool = False
    slot: str | None = None
    read_only: bool = False
    """It only tells of a call, which has started without a permit."""
    scope: str | None = None
    """See `OpenCall.scope`."""


class Withdraw(Entry, tag="withdraw"):
    """A call that may have been permitted was never started, or is to be made again."""

    key: str
    status: ToolStatus | None = None
    """What it goes back to, if it was open before."""
    at: Timing = None
    had_failed: bool = False
    """The try that a hook asks to have made again gave an error."""


class Report(Entry, tag="report"):
    """A running tool's progress."""

    key: str
    message: str
    done: float | None = None
    total: float | None = None


class Attach(Entry, tag="attach"):
    """A file for the run's result. Its bytes stay in history, and are no part of the state."""

    file: File
    source: str = ""
    data: str | None = None
    """In base64."""


class RemoteHandle(Entry, tag="note"):
    """Where a call's remote work is, and whether that work is known to have ended."""

    key: str
    note: Any = None
    abandoned: bool = False


class CallInterrupted(Entry, tag="halt"):
    """A call ended with no result: it was interrupted, or it has a question for a person."""

    key: str
    status: Literal["stopped", "paused"] = "stopped"
    at: Timing = None


class CutShort(Entry, tag="cut"):
    """An attempt had to end while the call ran. As after a crash, its outcome is unknown."""

    key: str
    by: CutBy
    at: Timing = None


class Result(Entry, tag="result"):
    key: str
    source: str = ""
    status: ToolStatus = "success"
    result: Any = None
    """None for a call that no message of its agent waits for."""
    keeps_records: bool = False
    """It was cut short, and the agents inside it carry on if the model asks the same again."""
    slot: str | None = None
    """Left out, it is the id of the tool use in `result`."""
    at: Timing = None
    edited: bool = False
    """The agent's hooks or middleware have changed what the tool returned."""
    error: str | None = None
    """The class of what the tool raised, as `module:name`."""
    of_a_task: Any = None
    """The result of a background task, which only a replay reads."""


class Ask(Entry, tag="ask"):
    invocation: str = stored_as("visit", default="")
    source: str = ""
    questions: list[Json] = []
    """Strands interrupts: each has an id, and a name and reason or the `inner` questions' ids."""
    passes_on: bool = False
    """The invocation gives them to the one above it, and does not wait."""


class Wait(Entry, tag="wait"):
    """Nothing more can be done until the open questions are answered."""

    on: list[str] | None = None
    """Their ids. Format 1 leaves this out, and means all that are open."""
    expires_at: float | None = None
    """For the questions that people have not been shown before."""
    default: Any = None
    answered_by: Role = "owner"


class BeginPause(Entry, tag="pause"):
    """A question of Belay's own. It takes the place of any earlier one with the same key."""

    key: str
    kind: PauseKind
    name: str
    source: str = ""
    reason: Any = None
    until: float | None = None
    """When a timer fires."""
    activity: ActivityCall | None = None


class EndPause(Entry, tag="unpause"):
    """Nothing needs that question, or its answer, any more."""

    key: str


class StillRunning(Entry, tag="linger"):
    """What a stop could not end."""

    names: list[str]


class NotRestored(Entry, tag="not_restored"):
    """Values that an agent held and had changed, which could not be recorded and a move dropped."""

    names: list[str]


class ChildRun(Entry, tag="adopt"):
    """A run that this run started, or its ending."""

    child: Child
    usage: Usage = Usage()
    text: str = ""

    @classmethod
    def ended(cls, child: Child, result: RunResult) -> "ChildRun":
        ended = child.model_copy(update={"status": result.status, "steps": result.steps})
        return cls(child=ended, usage=result.usage, text=result.text)


# Written by people, or by the workflow.


class Claim(Entry, tag="claim"):
    """The workflow has handed the run to a new activity, which fences every earlier one."""

    claim: int
    after: Failure | None = None
    answers: Json = {}
    """For the timers that have fired, and the questions that have expired."""


class TakeStop(Entry, tag="stop"):
    cause: Cause
    reason: str | None = None
    mode: StopMode = "now"
    by: str | None = None


class Answer(Entry, tag="answer"):
    answers: Json
    id: str = ""
    """Of the update or signal that brought it."""
    by: str | None = None


class EarlierChildren(Entry, tag="children"):
    """The children of the pipeline that this one resumes."""

    children: list[EarlierChild]


class Steer(Entry, tag="steer"):
    id: str
    text: str
    by: str | None = None


class Pin(Entry, tag="pin"):
    """From here on, only the worker that polls `queue` may run the agent. Empty, any worker may."""

    queue: str = ""
    id: str = ""


class SetWebhook(Entry, tag="webhook"):
    id: str
    webhook: Webhook | None = None
    """None removes it."""


class Upload(Entry, tag="upload"):
    prompt: Prompt


class Base(Entry, tag="base"):
    """Where the conversation's log has the context that a turn begins with, and its outline."""

    position: Position | None = None
    """None while the log is empty."""
    lengths: dict[str, int] = {}
    """How many messages each agent has."""
    asked: int = 0
    format: int = 1
    queue: str = ""
    steers: dict[str, str] = {}
    """Those that the turn before left unread."""


class LoadedCheckpoint(Entry, tag="seed"):
    """The checkpoint of an earlier run, turn or segment."""

    how: Literal["resume", "turn", "rollover"] = "turn"
    origin: str = ""
    agent: str = ""
    context: Any = None
    limits: Limits | None = None
    client_tools: list[ClientTool] = []
    files: list[File] = []
    labels: dict[str, str] = {}
    is_fork: bool = False
    checkpoint: Checkpoint | None = stored_as("work", default=None)
    change: Change = Change()
    """After a `Base`, this takes the place of `checkpoint`: how that differs from the base."""
    steers: dict[str, str] = {}


class End(Entry, tag="end"):
    status: Ending
    cause: Cause | None = None
    reason: str | None = None
    failure: Failure | None = None
    steered_into: str | None = None


# Entries that hold other entries.


class Batch(Entry, tag="batch"):
    """One write of an activity. It counts once, however many times and ways it arrives."""

    claim: int
    seq: int
    entries: list[Json]
    v: int = FORMAT
    clears: bool = False
    """It asks for a permit for a tool call."""

    def wire(self) -> Json:
        return {**super().wire(), "v": self.v}


class Chunk(Entry, tag="part"):
    """A piece of entries that are too large for one payload. `Unpack` puts them into effect."""

    key: str
    index: int
    data: str


class Unpack(Entry, tag="unpack"):
    key: str
    count: int
