"""What people send: the request that starts a run, and a stop."""

import hashlib
import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from strands_belay.contract import names, owners, sizes
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.client_tools import ClientTool, check_client_tools
from strands_belay.contract.requests.labels import Labels
from strands_belay.contract.requests.validity import check_messages
from strands_belay.contract.requests.webhooks import Webhook
from strands_belay.contract.wire import Json, Wire, decode, size_of

IfBusy = Literal["queue", "reject", "interrupt", "steer"]
StopMode = Literal["now", "after_step"]
OnLimit = Literal["stop", "ask", "wrap_up"]
Role = Literal["owner", "operator"]
Prompt = str | list[Json]
"""Text, Strands content blocks, or Strands messages."""

DEFAULT_PRIORITY = 3
"""As in Temporal, 1 goes first and 5 last."""
MAX_NAME = 200
MAX_REASON = 2000
MAX_SECONDS = 100 * 365 * 86400


def check_name(name: str) -> str:
    if not (name.strip() and len(owners.unqualified(name)) <= MAX_NAME and name.isprintable()):
        raise InvalidRequestError(f"must be 1 to {MAX_NAME} printable characters")
    return name


def check_id(id: str, what: str) -> None:
    """Refuse to create anything under an id that some clusters would not take."""
    if not names.fits(id):
        size = len(owners.unqualified(id).encode(errors="surrogatepass"))
        limit = names.MAX_ID_BYTES - len(owners.prefix_of(id))
        raise InvalidRequestError(
            f"Invalid {what}: it is {size} bytes of UTF-8, over the limit of {limit}."
        )


Name = Annotated[str, AfterValidator(check_name)]


class Limits(Wire):
    """A budget for one run, sub-agents included. A model call starts only while some is left."""

    model_config = ConfigDict(extra="forbid")

    steps: int | None = Field(default=None, gt=0)
    tokens: int | None = Field(default=None, gt=0)
    cost: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """In US dollars."""
    on_limit: OnLimit | None = None
    """Left out, it is what the agent's spec says, or else "stop"."""


class SharedBudget(Wire):
    """The budget of a pipeline, or of a run with background runs, as those that draw know it."""

    id: str
    """That of the workflow that keeps its ledger."""
    task_queue: str
    holder: str
    """The id of the run whose budget it is."""
    limits: dict[str, float]
    spent: dict[str, float] = {}
    """What a pipeline had spent before it had a ledger."""
    asks: bool = False
    """When it is spent, the run asks its pipeline what to do. Otherwise the run stops."""


class Request(Wire):
    """The input of the `BelayRun` workflow."""

    model_config = ConfigDict(extra="forbid")

    agent: Name | None = None
    prompt: Prompt | None = None
    timeout_seconds: float | None = Field(default=None, gt=0, le=MAX_SECONDS)
    limits: Limits | None = None
    context: Any = None
    conversation: Name | None = None
    if_busy: IfBusy = "queue"
    resume: Name | None = None
    """The id of an ended run to carry on from."""
    replace: Name | None = None
    """The id of the turn whose place this one takes."""
    owner: Name | None = None
    """With an owner, the run's id and every id and name above must be qualified for that owner."""
    labels: Labels = {}
    pinned: bool = False
    """Only a worker on `names.pinned_queue` may run its agent."""
    client_tools: list[ClientTool] = []
    notify: Webhook | None = None
    """Where to post when the run asks a question, and when it ends."""
    shared_state: Json | None = None
    """What the agent's `state["shared"]` is set to as the run begins."""
    from_step: int | None = Field(default=None, ge=0, strict=True)
    """With `resume`: the last step of that run to keep."""
    fork: bool = False
    """With `resume`: start a separate run, which does not count as that run's one resume."""
    upload: str | None = None
    """The digest of a prompt that is too large for one payload and follows in chunks."""
    priority: int = Field(default=DEFAULT_PRIORITY, ge=1, le=5, strict=True)
    limits_by: Role | None = None
    """Who gave `limits`. In an owner's run, only the operator's can be above the agent's."""
    running: int | None = Field(default=None, gt=0)
    """From a gateway's quota: how many of the owner's runs may work at once."""
    budgets: list[SharedBudget] = []
    """From the pipeline or the run that started it. The outermost comes first."""
    share: dict[str, float] | None = None
    """From a pipeline in format 2: what the run may spend before it must ask for more."""
    asked: str | None = None
    """From a resumed pipeline: the digest of what it first asked of this child."""

    @field_validator("notify", mode="before")
    @classmethod
    def _accept_an_address(cls, notify: Any) -> Any:
        return {"url": notify} if isinstance(notify, str) else notify

    @field_validator("prompt", mode="plain")
    @classmethod
    def _check_prompt(cls, prompt: Any) -> Any:
        if prompt is None:
            return None
        if is_messages(prompt):
            check_messages(prompt)
            if prompt[-1]["role"] != "user":
                raise ValueError("must end with a message from the user")
            return prompt
        blocks = as_blocks(prompt)
        if not isinstance(blocks, list) or not all(isinstance(b, dict) and b for b in blocks):
            raise ValueError("must be text, or a list of Strands content blocks or messages")
        if not all(isinstance(block.get("text", ""), str) for block in blocks):
            raise ValueError("a text block must hold a string")
        if any("role" in block or "toolUse" in block or "toolResult" in block for block in blocks):
            raise ValueError("mixes content blocks with messages or tool calls")
        if all(set(block) == {"text"} and not block["text"].strip() for block in blocks):
            raise ValueError("is empty; say what the agent should do")
        try:
            decode(blocks)
        except (TypeError, ValueError):
            raise ValueError("a $base64 value is not valid base64") from None
        return prompt

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.resume is None and self.agent is None:
            raise ValueError("agent is required")
        if self.resume is None and self.prompt is None and self.upload is None:
            raise ValueError("prompt is required")
        if self.if_busy != "queue" and self.conversation is None:
            raise ValueError("if_busy needs a conversation")
        if self.replace is not None and self.conversation is None:
            raise ValueError("replace needs a conversation")
        if self.replace is not None and (self.if_busy != "queue" or self.resume):
            raise ValueError("replace stops the turns that it drops, so leave out if_busy")
        if self.is_fork and (self.resume is None or self.conversation):
            field = "fork" if self.fork else "from_step"
            raise ValueError(f"{field} needs resume, and forks the run out of any conversation")
        check_client_tools(self.client_tools)
        sizes.check_note(size_of(self.context), "context")
        sizes.check_note(size_of(self.shared_state), "shared_state")
        return self

    @property
    def is_fork(self) -> bool:
        return self.fork or self.from_step is not None

    def check_owner(self, id: str) -> None:
        """Refuse a run that would belong to one owner and reach the work of another."""
        for name in filter(None, (id, self.conversation, self.resume, self.replace)):
            if owners.prefix_of(name) != owners.prefix(self.owner):
                raise InvalidRequestError(
                    f"{name!r} does not belong to the run's owner. To act for an owner, use "
                    "as_owner, and give ids and names as that owner knows them."
                )

    def digest_as_child(self) -> str:
        """By this a resumed pipeline finds the child that it started before."""
        fields = [self.agent, self.prompt, self.context, self.conversation]
        return self.asked or hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:32]

    def fingerprint(self) -> str:
        """Equal for requests that ask for the same thing."""
        # Whether a resume stays in its conversation depends on when it is asked for.
        unasked = {"limits_by", "running", "budgets", *(["conversation"] if self.resume else [])}
        fields = self.model_dump(exclude_defaults=True, exclude=unasked)
        fields.pop("pinned", None)
        # The same credentials are encrypted differently each time.
        fields.get("notify", {}).pop("encrypted_headers", None)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:32]


def is_messages(prompt: Any) -> bool:
    first = prompt[0] if isinstance(prompt, list) and prompt else None
    return isinstance(first, dict) and "role" in first


def as_messages(prompt: Prompt) -> list[Json]:
    if isinstance(prompt, list) and is_messages(prompt):
        return prompt
    return [{"role": "user", "content": as_blocks(prompt)}]


def as_blocks(prompt: Prompt) -> list[Json]:
    """The content of the user's message. Of a list of messages, that is the last."""
    if is_messages(prompt):
        return list(as_messages(prompt)[-1]["content"])
    return [{"text": prompt}] if isinstance(prompt, str) else prompt


def as_text(prompt: Prompt | None) -> str | None:
    """The prompt as text, or None if it holds anything else."""
    if prompt is None or is_messages(prompt):
        return None
    if any(set(block) != {"text"} for block in as_blocks(prompt)):
        return None
    return "\n".join(block["text"] for block in as_blocks(prompt))


def prompt_of(blocks: list[Json]) -> Prompt:
    """A chat message's blocks as a prompt, without the blank text that providers refuse."""
    blocks = [block for block in blocks if "text" not in block or block["text"].strip()]
    text = as_text(blocks)
    return blocks if text is None else text


class Author(Wire):
    """Who sends an answer or a steer. It is the second argument of those updates."""

    name: Name | None = None
    role: Role = "operator"

    @classmethod
    def of_client(cls, owner: str | None, operator: str | None) -> "Author":
        return cls(name=owner, role="owner") if owner else cls(name=operator or "operator")

    @classmethod
    def of_update(cls, args: Sequence[Any]) -> "Author":
        """Whoever can send an update with no client of Belay's is the operator."""
        return cls.parse(args[1], "author") if len(args) > 1 else cls()


class StopRequest(Wire):
    """The input of the `stop` signal."""

    model_config = ConfigDict(extra="forbid")

    reason: str | None = None
    mode: StopMode = "now"
    cause: Literal["request", "superseded"] = "request"
    by: Name | None = None

    @classmethod
    def from_signal(cls, args: Sequence[Any]) -> "StopRequest":
        # A signal cannot be refused, and whoever sent this one wants the run stopped.
        value = args[0] if args else None
        if value is None or isinstance(value, str):
            return cls(reason=value)
        try:
            return cls.parse(value, "stop input")
        except InvalidRequestError as error:
            return cls(reason=f"{error} Stopped at once.")
