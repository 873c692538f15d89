"""What people get back: results, progress, events and listings."""

from datetime import datetime
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import Field, PlainSerializer

from strands_belay.contract.wire import Json, Wire, for_callers

Ending = Literal["completed", "stopped", "timed_out", "failed"]
Status = Literal[
    "queued", "running", "waiting", "stopping", "completed", "stopped", "timed_out", "failed"
]
Cause = Literal["request", "cancel", "terminate", "budget", "superseded", "deadline", "unanswered"]
ToolStatus = Literal["running", "success", "error", "unknown", "stopped", "paused"]
PauseKind = Literal[
    "interrupt",
    "client_tool",
    "unknown_outcome",
    "budget",
    "changed_course",
    "timer",
    "activity",
    "pipeline",
    "rate_limit",
]
"""What a run can wait for. A person or the caller answers the first five."""
Attention = Literal["question", "unknown_calls", "failed"]
Time = Annotated[datetime, PlainSerializer(datetime.isoformat, return_type=str)]

ENDINGS = ("completed", "stopped", "timed_out", "failed")


class View(Wire):
    """A message for people. Every field is written out, so readers need know no defaults."""

    def wire(self) -> Json:
        # JSON mode alone would choke on a lone surrogate in model or tool text.
        fields = self.model_dump()
        return {k: v.isoformat() if isinstance(v, datetime) else v for k, v in fields.items()}


class Usage(Wire):
    """Tokens, as the model provider reported them."""

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """US dollars at list prices, for the models that have a price. None if no model had one."""

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            total_tokens=self.total_tokens + other.total_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            cost=round(sum(costs), 12) if costs else None,
        )


class Stop(Wire):
    """Why a run was stopped, and the names of whatever the stop could not end."""

    cause: Cause
    reason: str | None = None
    still_running: list[str] = []
    by: str | None = None
    """The name of the owner or the operator who asked for it."""


class ToolCall(Wire):
    """One tool call. `key` is what `idempotency_key()` returns inside it."""

    id: str
    name: str
    key: str
    source: str = ""
    status: ToolStatus = "running"
    message: str | None = None
    done: float | None = None
    total: float | None = None

    @property
    def path(self) -> str:
        return f"{self.source}/{self.name}" if self.source else self.name


class Interrupt(Wire):
    """A question for a person. Answer it by `id`."""

    id: str
    name: str
    reason: Any = None
    source: str = ""
    kind: PauseKind = "interrupt"
    """It says what shape the answer must have."""
    expires_at: Time | None = None
    call: str | None = None
    """The key of the tool call that it is about, if there is one."""
    answered_by: Literal["owner", "operator"] = "owner"
    """With "operator", the run's owner cannot answer it. The operator can answer any."""


class AskedCall(Wire):
    """A tool call as a reply asks for it. It may yet be denied, or changed by a hook."""

    key: str
    id: str
    name: str
    input: Any = None


class File(Wire):
    """A file that a tool attached to its run. One that has no `url` is read by its `id`."""

    id: str
    name: str
    media_type: str
    size: int | None = None
    url: str | None = None

    def address(self, gateway: str, run_id: str) -> str:
        """Where to download it, given the gateway's own address."""
        return self.url or f"{gateway}/runs/{quote(run_id, safe='')}/files/{self.id}"


class Pause(Wire):
    """Something that a run is waiting for. For a question, `id` is that of its `Interrupt`."""

    id: str
    kind: PauseKind
    name: str
    source: str = ""
    until: Time | None = None
    """When a timer fires, or a question expires."""


class Child(Wire):
    """A sub-agent, named by `source`, or a run that this run started, named by `id`."""

    agent: str
    status: Status
    source: str = ""
    id: str | None = None
    steps: int = 0


class RunResult(View):
    """How a run ended, whatever the ending."""

    id: str
    status: Ending
    text: str = ""
    """The answer, or the text so far."""
    output: Any = None
    stop_reason: str | None = None
    """Strands' reason for the last reply, such as `end_turn` or `guardrail_intervened`."""
    stop: Stop | None = None
    error: str | None = None
    error_type: str | None = None
    error_stack: str | None = None
    """The traceback of the failure. The gateway leaves it out."""
    steps: int = 0
    usage: Usage = Usage()
    unknown_calls: list[ToolCall] = []
    not_restored: list[str] = []
    """Values that an agent held and had changed, which could not be recorded and a move dropped."""
    unread_steers: list[str] = []
    """Steers that no model call saw. A resume or the next turn delivers them."""
    steered_into: str | None = None
    """With `if_busy="steer"`: the run that took this one's prompt."""
    wrapped_up: bool = False
    """The budget ran out, and the model was told to give its last reply."""
    files: list[File] = []
    clipped: bool = False
    """On the wire only: `text` and `output` were too large for a workflow result."""


class Progress(View):
    """Where a run stands."""

    id: str
    agent: str
    status: Status
    conversation: str | None = None
    owner: str | None = None
    labels: dict[str, str] = {}
    version: str | None = None
    """That of the app on the worker of the latest attempt."""
    steps: int = 0
    attempt: int = 0
    text: str = ""
    """The tail of the text so far."""
    tools: list[ToolCall] = []
    usage: Usage = Usage()
    interrupts: list[Interrupt] = []
    pauses: list[Pause] = []
    """All that it waits for: those questions, timers, activities and turns at a model."""
    children: list[Child] = []
    files: list[File] = []
    stop: Stop | None = None
    error: str | None = None
    """What went wrong last, until the run gets past it."""
    started_at: datetime
    updated_at: datetime
    deadline: datetime | None = None


class Event(View):
    """One thing that happened. `type` says which other fields are set; skip unknown types."""

    type: str
    cursor: str
    time: datetime
    source: str = ""
    agent: str | None = None
    text: str | None = None
    message_id: str | None = None
    """Names one reply of one agent, within the run."""
    calls: list[AskedCall] | None = None
    tool: ToolCall | None = None
    input: Any = None
    output: list[Any] | None = None
    """The content blocks of a tool's result, as JSON."""
    clipped: bool | None = None
    """`output` is only the beginning of the result's text. `Run.tool_result` has the whole."""
    file: File | None = None
    state: Json | None = None
    step: int | None = None
    usage: Usage | None = None
    started_at: Time | None = None
    """With `ended_at`: the model call's or tool call's own times, by its worker's clock."""
    ended_at: Time | None = None
    attempt: int | None = None
    reason: str | None = None
    interrupts: list[Interrupt] | None = None
    pauses: list[Pause] | None = None
    child: Child | None = None
    stop: Stop | None = None
    by: str | None = None
    """The name of the owner or the operator who answered, steered or stopped."""
    result: RunResult | None = None

    def wire(self) -> Json:
        return {key: value for key, value in super().wire().items() if value is not None}


class RunSummary(View):
    """A row of a listing. It can trail the run by a moment."""

    id: str
    agent: str
    status: Status
    conversation: str | None = None
    owner: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    resumes: str | None = None
    """The id of the run that it carries on from."""
    fork: bool = False
    """It is a fork of that run, and not its one resume."""
    resumed_as: str | None = None
    """The id of its one resume. A run that has had it needs no attention."""
    parent: str | None = None
    """The id of the pipeline, or other workflow, that started it."""
    attention: Attention | None = None
    """Why a person should look at it."""
    labels: dict[str, str] = {}
    cost: float | None = None
    """In US dollars, once the run has ended, if any of its models has a price."""
    version: str | None = None
    """That of the app on the worker of the latest attempt."""


class ModelInfo(Wire):
    """A model, as a request found it. Its settings hold no credential."""

    provider: str
    """The name of its class."""
    id: str | None = None
    settings: Json = {}


class AttemptInfo(Wire):
    """One stretch of a run on one worker. Formats 1 and 2 name neither worker nor version."""

    attempt: int
    started_at: Time
    worker: str | None = None
    version: str | None = None


class Span(Wire):
    """One try of a model call or a tool call, with its own times by its worker's clock."""

    kind: Literal["model", "tool"]
    source: str = ""
    name: str | None = None
    """The model's id, or the tool's name."""
    status: Literal["success", "error", "unknown", "stopped", "paused", "discarded"]
    """A try is "discarded" if a hook asked for it to be made again."""
    started_at: Time
    ended_at: Time
    attempt: int
    step: int | None = None
    """The step that a model's reply became."""
    key: str | None = None
    """That of a tool call."""
    error: str | None = None
    usage: Usage | None = None


class Timeline(View):
    """Where a run's time went. Calls in formats 1 and 2 have no times, and so no spans."""

    attempts: list[AttemptInfo]
    spans: list[Span]
    """In the order of their ends."""


class ModelInput(View):
    """What a model was told for one step. Formats 1 and 2 have only the messages."""

    step: int
    source: str = ""
    messages: list[Json] = Field(description='Strands messages. Bytes are {"$base64": "..."}.')
    model: ModelInfo | None = None
    system_prompt: str | list[Json] | None = None
    tools: list[Json] | None = None
    """Strands' tool specs."""
    tool_choice: Json | None = None


class ConversationSummary(View):
    """A row of a listing. It can trail the conversation by a moment."""

    name: str
    agent: str = ""
    """That of the latest turn."""
    status: Literal["open", "closed", "deleting"] = "open"
    owner: str | None = None
    created_at: datetime
    updated_at: datetime
    """When a turn last began or ended."""


class Turn(View):
    """One turn of a conversation. It outlives the context window, and the retention of its run."""

    run_id: str
    """What `replace=` takes. An imported turn has an id such as `imported-1`, and no run."""
    agent: str = ""
    status: Status = "completed"
    prompt: str | list[Json] | None = None
    """None for a resume that had no prompt."""
    answer: str = ""
    """The `text` of the run's result, or the text so far."""
    output: Any = None
    error: str | None = None
    tool_calls: list[ToolCall] = []
    """Those of sub-agents too. The inputs and results of the agent's own are in `messages`."""
    messages: list[Json] = []
    """The Strands messages that the turn left in the agent's context."""
    files: list[File] = []
    usage: Usage = Usage()
    started_at: datetime | None = None
    ended_at: datetime | None = None

    def wire(self) -> Json:
        return super().wire() | {
            "prompt": for_callers(self.prompt),
            "messages": for_callers(self.messages),
        }


class AgentInfo(View):
    """An agent or pipeline that the workers on a task queue offer."""

    name: str
    description: str = ""
    kind: Literal["agent", "pipeline"] = "agent"
    webhooks: list[str] = Field(default=[], exclude=True)
    """The addresses that its worker may post to. They are the operator's, so callers see none."""
    webhook_key: str = Field(default="", exclude=True)
    """The public key with which a gateway encrypts a webhook's credentials for that worker."""
