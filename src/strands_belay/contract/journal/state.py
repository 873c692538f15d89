"""What the journal folds into. Only `fold.apply` changes it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from strands_belay.contract.requests.client_tools import ClientTool
from strands_belay.contract.requests.marked_answers import with_shared_state
from strands_belay.contract.requests.request import (
    DEFAULT_PRIORITY,
    Limits,
    Prompt,
    Role,
    SharedBudget,
    StopMode,
)
from strands_belay.contract.requests.webhooks import Webhook
from strands_belay.contract.views.models import (
    Child,
    Ending,
    File,
    Interrupt,
    Pause,
    RunResult,
    Status,
    Stop,
    ToolCall,
    Usage,
)
from strands_belay.contract.views.transcript import Transcript
from strands_belay.contract.wire import Json, Wire, stored_as

FORMAT = 3
ROOT = ""
"""The source of the agent that a factory returns, and the key of its invocation."""
PER_INVOCATION = ("invocation.", "interrupts")
"""Keys of `AgentRecord.values` that start with one of these last only until the invocation ends."""
REFUSED = "invocation.refused"
"""The key that is set when the model's provider refused the last request for good."""
UNSTORED = "session.unstored"
"""The key that is set from the run's answer until its session manager has stored that answer."""
CALL = "call"
"""The key that marks a record as part of one call that a program made. It lasts for the run."""
SHARED = "shared"
"""The key of `agent.state` whose value, if it is a dict, callers can set and watchers are shown."""
DEFAULT_MAX_ATTEMPTS = 10
WORKER_LOST = "WorkerLost"
MISSING_AGENT = "MissingAgent"
"""The type of the failure while a run waits for a worker that has its agent."""
OLDER_WORKER = "OlderWorker"
"""The same, in stored histories, while it waited for a worker that could read its earlier work."""
WAITS_FOR_A_WORKER = (MISSING_AGENT, OLDER_WORKER)


CutBy = Literal["shutdown", "rollover", "operator"]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)

    def wire(self) -> Json:
        return self.model_dump(exclude_defaults=True)


class Failure(Wire):
    type: str
    message: str
    stack: str | None = None
    retryable: bool = False
    private: bool = False
    """A payload codec is in use, so the message must stay out of Temporal's failure text."""


class Position(Wire):
    """Where a record is in a conversation's log."""

    page: int
    key: str


class Kept(Wire):
    """Where an attempt is kept alive with no activity."""

    queue: str
    """The task queue that only its worker polls."""
    id: str


class AgentRecord(Record):
    """One agent's messages and state."""

    messages: list[Any] = Field(default_factory=list)
    values: Json = Field(default_factory=dict)
    """The rest of its Strands snapshot, flattened so that a change is small."""
    results: Json = Field(default_factory=dict)
    """Tool results that no message holds yet, by slot (see `messages.py`)."""
    stop_reason: str = "tool_use"
    """Of the latest reply."""


class InvocationRecord(Record):
    """One invocation of an agent. A graph or swarm is rebuilt by replaying the finished ones."""

    stop_reason: str | None = None
    """Set once it has finished."""
    message: Any = None
    output: Any = None
    handoff: Any = None
    """For a swarm's node: the next node, the message for it, and the shared context."""
    result: Any = None
    """The rest of its Strands result, for the code that invoked it."""


class OpenCall(Record):
    """A tool call that was permitted and has no result."""

    tool: ToolCall
    slot: str | None = None
    """Left out, it is the id of the tool use."""
    protected: bool = False
    """A stop lets it finish."""
    read_only: bool = False
    note: Any = None
    """What a durable tool saved to find its remote work again."""
    abandoned: bool = False
    """That remote work is known to have ended."""
    scope: str | None = None
    """The key of an earlier call that was cut short, whose agents this call carries on."""
    cut_by: CutBy | None = None
    """What ended it, if it is still "running" though its worker was not lost."""


class ActivityCall(Wire):
    """An activity that the workflow is to run for a tool."""

    name: str
    args: list[Any] = []
    task_queue: str | None = None
    seconds: dict[str, float] = {}
    """Its timeouts, by the names of Temporal's arguments."""
    retry: Json = {}
    """The fields of its `RetryPolicy`, with intervals in seconds."""


class Question(Record):
    """Something that the run pauses for. A person, the clock, an activity or a pipeline answers."""

    interrupt: Interrupt
    invocation: str = stored_as("visit")
    """The key of the invocation, or of the place in a tool call or program, that asked."""
    strands_id: str = ""
    passed_to: tuple[str, str] | None = None
    """The key of the outermost invocation that its interrupt has reached, and its id there."""
    is_on_its_way: bool = False
    """Its interrupt is yet to reach the invocation that waits for people."""
    answer: Any = None
    shared_state: Json | None = None
    """What its answer made the top agent's `state["shared"]`."""
    default: Any = None
    """The answer once the question has expired."""
    shown: bool = False
    """The run has waited for it, so people know of it."""
    activity: ActivityCall | None = None

    @property
    def holder(self) -> str:
        """The key of what has it now, and whose ending ends it."""
        return self.passed_to[0] if self.passed_to else self.invocation

    @property
    def held_as(self) -> str:
        """Strands' id for it there."""
        return self.passed_to[1] if self.passed_to else self.strands_id

    @property
    def answer_as_sent(self) -> Any:
        return with_shared_state(self.answer, self.shared_state)

    @property
    def is_for_people(self) -> bool:
        return self.interrupt.kind not in ("timer", "activity", "pipeline")

    @property
    def expires_at(self) -> float | None:
        return self.interrupt.expires_at.timestamp() if self.interrupt.expires_at else None


class EarlierChild(Wire):
    """A run that a pipeline started."""

    id: str
    asked: str
    """See `Request.digest_as_child`."""
    result: RunResult | None = None


class Checkpoint(Record):
    """All that an agent needs to carry on. A resume or the next turn starts from it."""

    prompt: Prompt | None = None
    """Until the root agent's messages hold it."""
    original_prompt: Prompt | None = None
    """The prompt after that, if code of the app's will need it again after a move."""
    format: int = 1
    """That of the last attempt that wrote to it."""
    queue: str = ""
    """The task queue of the worker that the next attempt, or the next turn, is to try first."""
    multi_agent: bool = stored_as("team", default=False)
    """The root is a graph, a swarm or a program."""
    agents: dict[str, AgentRecord] = stored_as("threads", default_factory=dict)
    invocations: dict[str, InvocationRecord] = stored_as("visits", default_factory=dict)
    decisions: dict[str, bool] = Field(default_factory=dict)
    """What the conditions on a graph's edges returned."""
    errors: dict[str, list[Any]] = Field(default_factory=dict)
    """By a node's invocation: the id of the run in which it raised, and what it raised."""
    calls: dict[str, OpenCall] = Field(default_factory=dict)
    questions: dict[str, Question] = Field(default_factory=dict)
    asked: int = 0
    transcript: Transcript = Field(default_factory=Transcript)

    @property
    def answer(self) -> InvocationRecord | None:
        invocation = self.invocations.get(ROOT)
        return invocation if invocation and invocation.stop_reason else None

    @property
    def unanswered(self) -> list[Interrupt]:
        """The open questions that are for people."""
        return [it.interrupt for it in self.open_questions if it.is_for_people]

    def record_of(self, source: str) -> AgentRecord:
        """An agent that has none gets an empty one, which is not kept."""
        return self.agents.get(source) or AgentRecord()

    def error_of(self, invocation: str, run_id: str) -> Any:
        """A resume has another id, and only a resume runs a node that has failed again."""
        failed_in, error = self.errors.get(invocation, (None, None))
        return error if failed_in == run_id else None

    def question(self, key: str) -> Question | None:
        return next((it for it in self.questions.values() if it.invocation == key), None)

    @property
    def open_questions(self) -> list[Question]:
        return [question for question in self.questions.values() if question.answer is None]


class State(Record):
    id: str
    format: int
    segment: int = 0
    fingerprint: str = ""
    agent: str = ""
    conversation: str | None = None
    owner: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    version: str | None = None
    """That of the app on the worker of the latest attempt."""
    context: Any = None
    limits: Limits | None = None
    limits_by: Role | None = None
    """None if the run has inherited them."""
    priority: int = DEFAULT_PRIORITY
    running: int | None = None
    """How many of its owner's runs a gateway lets work at once."""
    client_tools: list[ClientTool] = Field(default_factory=list)
    shared_state: Json | None = None
    webhooks: dict[str, Webhook] = Field(default_factory=dict)
    started_at: float = 0
    updated_at: float = 0
    deadline: float | None = None

    loaded: bool = True
    """False while `checkpoint` has yet to be copied from an earlier run, turn or segment."""
    checkpoint: Checkpoint = stored_as("work", default_factory=Checkpoint)
    resumes: bool = False
    """The checkpoint comes from the run that this one resumes, even in a conversation."""
    origin: str | None = None
    """That run's id."""
    is_fork: bool = False
    """It is a fork, or it carries on from one."""
    earlier_children: list[EarlierChild] | None = Field(default=None, exclude=True)
    """For a resumed pipeline, once it has read them."""
    base: Position | None = None
    """The record in its conversation's log that holds the context which this turn began with."""
    earlier: Checkpoint | None = Field(default=None, exclude=True)
    """That context. The workflow, and a reader that needs no messages, have only its outline."""
    parts: dict[str, dict[int, str]] = Field(default_factory=dict, exclude=True)
    steers: dict[str, str] = Field(default_factory=dict)
    """Unread, by id."""
    steer_ids: list[str] = Field(default_factory=list)
    """Of recent steers, so that one that is sent again is not read again."""
    answer_ids: list[str] = Field(default_factory=list)
    """Of recent answers that were taken, so that a sender can tell whether its own was."""
    early_answers: dict[str, Json] = Field(default_factory=dict, exclude=True)
    """By id: those that the workflow got just before the result that holds their questions."""

    claim: int = 0
    seq: int = 0
    """The batch that the holder of the claim must send next."""
    attempt: int = 1
    attempts_without_progress: int = stored_as("fruitless", default=0)
    """Attempts that failed since the last progress."""
    max_attempts: int = DEFAULT_MAX_ATTEMPTS
    begun: bool = False
    queued: bool = False
    """It waits until fewer of its owner's runs are at work."""
    kept: Kept | None = None
    """Until the next attempt starts, on whichever worker."""
    pinned_to: str = ""
    """See `entries.Pin`."""
    woken: str = ""
    """The id of the latest stay whose attempt has asked for an activity."""
    waiting: bool = False
    pauses: int = 0
    """How many timers, activities and requests to its pipeline it has begun."""
    waiting_on: list[str] = Field(default_factory=list)
    """The ids of the questions at which the last attempt left off."""
    model_waits: dict[str, Pause] = Field(default_factory=dict)
    """The calls that wait for their turn at a model, by id."""

    told: list[str] = Field(default_factory=list)
    """The digests of the latest parts that the segment `told_in` holds. See `told.py`."""
    told_in: int = 0
    steps: int = 0
    replies: dict[str, str] = Field(default_factory=dict)
    """The `message_id` of the latest recorded reply of each source that spoke lately."""
    drafts: dict[str, str] = Field(default_factory=dict)
    """The same for replies that have begun, and are not recorded yet."""
    replies_begun: int = 0
    files: list[File] = Field(default_factory=list)
    usage: Usage = Usage()
    granted: dict[str, float] = Field(default_factory=dict)
    """What people have added to the budget."""
    share: dict[str, float] | None = None
    """What a pipeline in format 2 lets it spend in all, so far."""
    budgets: list[SharedBudget] = Field(default_factory=list)
    """Those that it draws on together with other runs. The outermost comes first."""
    wrapped_up: list[str] | None = None
    """Once the run is wrapping up: the keys of the invocations that have had their last reply."""
    children: dict[str, Child] = Field(default_factory=dict)
    unknown: list[ToolCall] = Field(default_factory=list)
    still_running: list[str] = Field(default_factory=list)
    not_restored: list[str] = Field(default_factory=list)
    stop: Stop | None = None
    stop_mode: StopMode | None = None
    failure: Failure | None = None
    steered_into: str | None = None
    ending: Ending | None = None

    @property
    def status(self) -> Status:
        if self.ending:
            return self.ending
        if self.stop:
            return "stopping"
        if self.waiting:
            return "waiting"
        return "running" if self.begun and not self.queued else "queued"
