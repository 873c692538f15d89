"""The JSON that the HTTP routes take and give."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    WrapValidator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.client_tools import ClientTool
from strands_belay.contract.requests.labels import Labels
from strands_belay.contract.requests.request import (
    MAX_NAME,
    IfBusy,
    Limits,
    StopMode,
    check_name,
    is_messages,
)
from strands_belay.contract.requests.validity import BLOCK_KINDS
from strands_belay.contract.requests.webhooks import Url
from strands_belay.contract.views.models import (
    AgentInfo,
    AskedCall,
    ConversationSummary,
    Event,
    Interrupt,
    Progress,
    RunResult,
    RunSummary,
    Status,
    ToolCall,
    Turn,
    View,
)
from strands_belay.contract.wire import Json, Wire, decode, size_of

_MAX_KEYS = 50


def check_addressable(name: str) -> str:
    if name in (".", ".."):
        raise InvalidRequestError("must not be '.' or '..', which clients take out of a path")
    return check_name(name)


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME), AfterValidator(check_addressable)]
OnDisconnect = Literal["continue", "stop"]
UNPARSED = WrapValidator(lambda value, handler: value)
"""On a body, it puts the model in the OpenAPI document, and leaves its checks to the route."""


def _with_bytes(prompt: Any) -> Any:
    try:
        decoded = decode(prompt)
    except (TypeError, ValueError):
        raise ValueError("a $base64 value is not valid base64") from None
    if isinstance(prompt, list):
        said = [it.get("content") for it in prompt] if is_messages(prompt) else [prompt]
        for block in (it for content in said if isinstance(content, list) for it in content):
            if isinstance(block, dict) and "role" not in block and BLOCK_KINDS.isdisjoint(block):
                raise ValueError(
                    'has a block that is not in Strands\' format, such as {"text": "Hi"}'
                )
    return decoded


def _text_or_blocks(prompt: Any) -> Any:
    # Pydantic would report one fault for each side of the union.
    blocks = isinstance(prompt, list) and all(isinstance(block, dict) for block in prompt)
    if not (blocks or isinstance(prompt, str)):
        raise ValueError("must be text or a list of Strands content blocks or messages")
    return prompt


Prompt = Annotated[
    str | list[Json],
    BeforeValidator(_text_or_blocks),
    AfterValidator(_with_bytes),
    Field(
        description='Text, or Strands content blocks or messages. Bytes are {"$base64": "..."}.',
        examples=["Compare three databases."],
    ),
]


class Body(Wire):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=False)

    @classmethod
    def from_http(cls, value: Any) -> Self:
        if isinstance(value, bytes):
            raise InvalidRequestError("Send the body with `Content-Type: application/json`.")
        return cls.parse(value, "request")

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_flood(cls, value: Any) -> Any:
        """Pydantic would make an error for each unknown key, however many there are."""
        if isinstance(value, dict):
            for part in (value, value.get("limits")):
                if isinstance(part, dict) and len(part) > _MAX_KEYS:
                    raise ValueError(f"has {len(part):,} fields, and most of them are unknown")
            sizes.check_note(size_of(value.get("client_tools")), "client_tools")
        return value


class RunOptions(Body):
    id: Name | None = Field(
        default=None, description="The same id and request again give the same run."
    )
    timeout_seconds: float | None = Field(default=None, gt=0, le=100 * 365 * 86400)
    limits: Limits | None = None
    priority: int | None = Field(
        default=None, ge=1, le=5, description="1 goes first. It is 3 by default, an owner's best."
    )
    context: Any = Field(default=None, description="Any JSON. The agent's factory receives it.")
    client_tools: list[ClientTool] = Field(
        default_factory=list, description="Tools that you run. A call of one becomes a question."
    )
    notify: Url | None = Field(
        default=None, description="Gets a webhook when the run asks a question, and when it ends."
    )
    labels: Labels | None = Field(
        default=None, description="Up to ten texts of your own, by which a listing finds the run."
    )

    def arguments(self) -> dict[str, Any]:
        seconds = self.timeout_seconds
        timeout = None if seconds is None else timedelta(seconds=seconds)
        fields = {"timeout": timeout, "limits": self.limits, "context": self.context}
        fields |= {} if self.priority is None else {"priority": self.priority}
        return fields | {
            "client_tools": self.client_tools,
            "notify": self.notify,
            "labels": self.labels,
        }


class StartRun(RunOptions):
    agent: Name
    prompt: Prompt
    conversation: Name | None = None
    if_busy: IfBusy = Field(
        default="queue", description="What to do if the conversation has a turn open."
    )
    replace: Name | None = Field(
        default=None, description="A turn to drop from the conversation, with all later ones."
    )
    shared_state: Json | None = Field(default=None, description='The agent\'s `state["shared"]`.')


class ResumeRun(RunOptions):
    prompt: Prompt | None = None
    from_step: int | None = Field(
        default=None, ge=0, description="Fork after this step. What followed may run again."
    )
    fork: bool = Field(
        default=False, description="Start a separate run, even if this one has been resumed."
    )

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"fork": self.fork, "from_step": self.from_step}


class StopRun(Body):
    reason: str | None = None
    mode: StopMode = "now"


class Respond(Body):
    answers: Json = Field(description="Answers by question id.", examples=[{"q1": "yes"}])


class SteerRun(Body):
    text: str = Field(min_length=1)


class CreateConversation(Body):
    messages: list[Any] = Field(
        default_factory=list,
        description='Its past, as Strands messages. Bytes are {"$base64": "..."}.',
    )


class CloseConversation(Body):
    stop: bool = Field(default=False, description="Stop the running turn and the queued ones.")


class RunState(Progress):
    """A run's progress and, once it has ended, its result without the stack of a failure."""

    text: str = Field(
        default="", description="The tail of the text so far; all of it once the run ends."
    )
    output: Any = None
    stop_reason: str | None = Field(
        default=None, description="Strands' reason for the last reply, such as `end_turn`."
    )
    error_type: str | None = None
    unknown_calls: list[ToolCall] = Field(default_factory=list)
    not_restored: list[str] = Field(default_factory=list)
    unread_steers: list[str] = Field(default_factory=list)
    steered_into: str | None = None
    wrapped_up: bool = False


class PublicResult(RunResult):
    error_stack: SkipJsonSchema[str | None] = Field(default=None, exclude=True)


class ChildResults(View):
    results: list[PublicResult]


def public_event(event: Event) -> Json:
    """An event as callers get it. A failure's stack shows the app's source, so it is left out."""
    fields = event.wire()
    if event.result:
        del fields["result"]["error_stack"]
    return fields


class Accepted(View):
    id: str
    status: Status


class Stopping(Accepted):
    already_finished: bool
    message: str


class Page(View):
    next_page_token: str | None

    def wire(self) -> Json:
        rows = {name: [row.wire() for row in it] for name, it in self if isinstance(it, list)}
        return rows | {"next_page_token": self.next_page_token}


class RunPage(Page):
    runs: list[RunSummary]


class SelectedRuns(View):
    """Take the ids of one group in order: they are the turns of one conversation."""

    stoppable: list[list[str]]
    resumable: list[list[str]]


class Forks(View):
    forks: list[str]


class ConversationPage(Page):
    conversations: list[ConversationSummary]


class TurnPage(Page):
    turns: list[Turn]


class Agents(View):
    agents: list[AgentInfo]


class Messages(View):
    messages: list[Json] = Field(description='Strands messages. Bytes are {"$base64": "..."}.')


class RunOrigin(View):
    """What a run was asked, and where it came from."""

    workflow_id: str
    kind: Literal["agent", "pipeline"]
    prompt: str | list[Json] | None
    limits: Limits | None
    resumes: str | None
    fork: bool
    from_step: int | None
    parent: str | None
    resumed_as: str | None = Field(description="Its one resume, if it has had it.")


class OpenQuestion(Interrupt):
    tool: AskedCall | None = Field(description="The call that it is about, with its input.")


class Questions(View):
    questions: list[OpenQuestion]


class ToolResult(View):
    result: Json = Field(description='A Strands tool result. Bytes are {"$base64": "..."}.')


class ConversationState(Messages):
    name: str
    latest_run: str | None = Field(description="The turn that is running, or else the last one.")


class Health(View):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    workers: int = Field(description="How many have polled the task queue in five minutes.")
