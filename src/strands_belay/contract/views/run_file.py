"""An exported run: one JSON file that people read, edit and commit. docs/replay.md describes it.

It is stored data. A field added later needs a default, and any other change a new `VERSION`.
"""

import difflib
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Final, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
)

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal import told
from strands_belay.contract.journal.state import FORMAT, Checkpoint
from strands_belay.contract.requests.client_tools import ClientTool
from strands_belay.contract.views.models import AttemptInfo, ModelInfo, PauseKind, Status
from strands_belay.contract.wire import Json, Wire, decode

KIND: Final = "belay-run"
VERSION: Final = 1
PROMPT, RESULT = "$prompt", "$result"
"""In a request's messages, these stand for the run's prompt and for a call's result."""
# A lone surrogate has no UTF-8 form, and the others can control a terminal or reorder its text.
_TO_ESCAPE = re.compile("[\ud800-\udfff\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_A_SLICE = re.compile(r"\[\n +(\d+),\n +(\d+)\n +\]")
_HALF_A_WORD = re.compile(r"[\w.+\\-]*\s*")


def _check_decodes(value: Any) -> Any:
    try:
        decode(value)
    except (TypeError, ValueError):
        raise ValueError("has a $base64, $tuple or $items value that cannot be read") from None
    return value


def _check_blocks(blocks: Any) -> Any:
    if not isinstance(blocks, list) or not all(isinstance(it, dict) for it in blocks):
        raise ValueError('must be a list of content blocks, such as [{"text": "Hi"}]')
    for block in blocks:
        use = block.get("toolUse", {"toolUseId": "", "name": "", "input": {}})
        if not (isinstance(use, dict) and use.keys() >= {"toolUseId", "name", "input"}):
            raise ValueError("a toolUse needs a toolUseId, a name and an input")
        if not isinstance(block.get("text", ""), str):
            raise ValueError("a text block must hold a string")
        if not isinstance(block.get("toolResult", {}), dict):
            raise ValueError("a toolResult must be an object")
    return _check_decodes(blocks)


def _check_message(item: Any) -> Any:
    if isinstance(item, list):
        if len(item) == 2 and all(type(it) is int for it in item) and 0 <= item[0] <= item[1]:
            return item
    elif isinstance(item, dict) and item.get("role") in ("user", "assistant"):
        if not isinstance(item.get("content"), str):
            _check_blocks(item.get("content"))
        return item
    raise ValueError("must be a message with a role and content, or [start, end] of earlier ones")


def _check_text_or_blocks(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else _check_blocks(value)


def _check_result(result: Json) -> Json:
    if not result.keys() >= {"toolUseId", "status", "content"}:
        raise ValueError("needs a toolUseId, a status and content")
    return _check_decodes(result)  # type: ignore[no-any-return]


def _check_specs(specs: list[Json]) -> list[Json]:
    if not all(isinstance(spec.get("name"), str) for spec in specs):
        raise ValueError("each tool needs a name")
    return specs


Data = Annotated[Any, AfterValidator(_check_decodes)]
Blocks = Annotated[Any, AfterValidator(_check_blocks)]
TextOrBlocks = Annotated[Any, AfterValidator(_check_text_or_blocks)]
Messages = list[Annotated[Any, AfterValidator(_check_message)]]
Moment = Annotated[AwareDatetime, PlainSerializer(datetime.isoformat, return_type=str)]


class FilePart(Wire):
    model_config = ConfigDict(extra="forbid")


class AboutTheRun(FilePart):
    id: str
    agent: str
    status: Status
    stored_format: int = FORMAT
    """Formats 1 and 2 did not record what a model was told."""
    is_pipeline: bool = False
    is_program: bool = False
    lacks_its_start: bool = False
    """Its first segments had left Temporal's retention."""
    started_at: Moment | None = None
    owner: str | None = None
    conversation: str | None = None
    resumes: str | None = None
    labels: dict[str, str] = {}
    context: Data = None
    client_tools: list[ClientTool] = []
    shared_state: Json | None = None
    attempts: list[AttemptInfo] = []


class Happening(FilePart):
    kind: str
    source: str = ""
    inside: str | None = None
    """The key of the call that it is a part of, such as that of a sub-agent."""
    started_at: Moment | None = None
    ended_at: Moment | None = None
    overlaps: int = Field(default=0, ge=0)
    """How many of the events just before it ended while it was under way."""


class Setup(FilePart):
    """The parts of a request that differ from the agent's last. The others are left out."""

    model: ModelInfo | None = None
    system_prompt: TextOrBlocks = None
    tools: Annotated[list[Json], AfterValidator(_check_specs)] = []
    tool_choice: Json | None = None


class RecordedReply(FilePart):
    content: Blocks
    stop_reason: str = "end_turn"
    id: str | None = None
    usage: dict[str, int] = {}
    cost: float | None = None


class TryError(FilePart):
    type: str
    """As `module:name`. A replay looks for it among the classes that the app has imported."""
    message: str = ""
    retryable: bool = False


class ModelRequest(Happening):
    """One try. With neither a reply nor an error, a hook discarded its reply."""

    kind: Literal["model"]
    step: int | None = None
    told: Setup | None = None
    """Formats 1 and 2 lack it."""
    messages: Messages
    """`[start, end]` is a slice of the agent's last request, followed by its reply."""
    state: Json = {}
    """`agent.state` at an agent's first request. A replay uses it in place of a session's."""
    reply: RecordedReply | None = None
    error: TryError | None = None
    edited: bool = False
    """Hooks changed the reply, and what the model gave was not kept."""
    is_last_reply: bool = False
    """The budget was spent, so Belay had changed the request to ask for a last reply."""


class SummaryRequest(Happening):
    kind: Literal["summary"]
    reply: RecordedReply


class RecordChange(FilePart):
    """What a call changed in one agent's record. `contract/journal/values.py` lists the keys."""

    source: str = ""
    keys: list[str] = []
    """Those whose values the call changed."""
    put: dict[str, Data] = {}
    """With `extend` and `drop`: how the values differ from what earlier events have shown."""
    extend: dict[str, list[Data]] = {}
    drop: list[str] = []
    messages: Messages | None = None


class ToolRun(Happening):
    kind: Literal["tool"]
    name: str
    input: Data = None
    key: str
    result: Annotated[Json, AfterValidator(_check_result)]
    raised: str | None = None
    edited: bool = False
    """Hooks changed the result, and what the tool returned was not kept."""
    earlier_tries: list[Literal["success", "error"]] = []
    """How each try ended that a hook had made again. Only the last result was kept."""
    in_background: bool = False
    changes: list[RecordChange] = []


class FunctionRun(Happening):
    """A call of a `once` function, or a direct call of a tool."""

    kind: Literal["function"]
    name: str
    key: str
    asked: Json = {}
    outcome: Json
    values: Json = {}
    messages: Messages = []


class NodeRun(Happening):
    """What a graph's node gave that is no Strands agent, such as a remote one."""

    kind: Literal["node"]
    output: Annotated[Json, AfterValidator(_check_decodes)]
    details: list[Json] = []


class AnsweredQuestion(Happening):
    kind: Literal["question"]
    type: PauseKind = "interrupt"
    name: str
    reason: Data = None
    answer: Data = None
    """None if the run ended first, or is still waiting."""
    call: str | None = None
    is_a_tools: bool = False
    """A tool raised it, and not a hook."""


class ToolInterrupt(Happening):
    """A tool raised it. It becomes a question, unless a hook or the agent's caller takes it."""

    kind: Literal["interrupt"]
    call: str
    id: str
    name: str
    reason: Data = None


class TakenSteer(Happening):
    kind: Literal["steer"]
    text: str
    after_the_answer: bool = False


FileEvent = (
    ModelRequest
    | SummaryRequest
    | ToolRun
    | FunctionRun
    | NodeRun
    | AnsweredQuestion
    | ToolInterrupt
    | TakenSteer
)


class RecordedResult(FilePart):
    text: str = ""
    output: Any = None
    error: str | None = None
    error_type: str | None = None


class RunFile(FilePart):
    format: Literal["belay-run"]
    version: int = Field(ge=1, strict=True)
    run: AboutTheRun
    prompt: Annotated[str | list[Json] | None, AfterValidator(_check_decodes)] = None
    earlier: Checkpoint | None = None
    """What its agents began with: a conversation's earlier turns, or the work that it resumes."""
    events: list[Annotated[FileEvent, Field(discriminator="kind")]] = []
    """In the order in which they ended."""
    result: RecordedResult | None = None
    children: list["RunFile"] = []
    """The runs that it started: a pipeline's children, and background runs."""

    def text(self) -> str:
        written = json.dumps(self.model_dump(exclude_unset=True), ensure_ascii=False, indent=2)
        written = _A_SLICE.sub(r"[\1, \2]", written)
        return _TO_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", written) + "\n"

    def first_messages(self, family: str) -> list[Json]:
        """What the slices in an agent's first request refer to."""
        record = self.earlier.agents.get(family) if self.earlier else None
        return [told.bare(it) for it in record.messages] if record else []


def call_around(key: str) -> str | None:
    """The `inside` of what happens under this key of an invocation, a hook or a question."""
    return re.split("[/?]", key)[0] or None


def parse_run_file(data: bytes, name: str) -> RunFile:
    """It only reads JSON. Each error says where in the file the fault is."""
    try:
        value = json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        # Nothing follows the fault, except perhaps the first half of one word or text.
        is_cut = error.msg.startswith("Unterminated") or _HALF_A_WORD.fullmatch(
            error.doc, error.pos
        )
        fault = (
            "it is cut short" if is_cut else f"this is not JSON ({error.msg.removesuffix(' at')})"
        )
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidRequestError(f"{name}, {place}: {fault}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fault = "it is cut short" if error.end == len(data) else "this is not UTF-8 text"
        raise InvalidRequestError(f"{name}, line {line}: {fault}.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"{name}: {error}.") from None
    if not isinstance(value, dict) or value.get("format") != KIND:
        raise InvalidRequestError(
            f'{name} is not a run from `belay export`: it lacks "format": "{KIND}".'
        )
    if type(version := value.get("version")) is int and version > VERSION:
        raise InvalidRequestError(
            f"{name}, at version: it is {version}, and this Belay reads up to {VERSION}. "
            "Upgrade strands-belay."
        )
    try:
        file = RunFile.model_validate(value)
        fault_at = next(_broken_references(file, ""), None)
    except ValidationError as error:
        fault_at = _first_fault(error)
    except RecursionError:
        fault_at = "its top", "it is nested too deeply"
    if fault_at:
        raise InvalidRequestError(f"{name}, at {fault_at[0]}: {fault_at[1]}.")
    return file


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(value := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        twice = next(key for key, kept in zip(keys, [*value, None], strict=False) if key != kept)
        raise ValueError(
            f"the key {twice[:40]!r} is twice in the object that begins {keys[0][:40]!r}"
        )
    return value


def _first_fault(error: ValidationError) -> tuple[str, str]:
    faults = error.errors()
    # A mistyped name is both an unknown field and a missing one, and the first says more.
    fault = next((it for it in faults if it["type"] == "extra_forbidden"), faults[0])
    place, path = "", fault["loc"]
    for number, part in enumerate(path):
        if isinstance(part, int):
            place += f"[{part}]"
        elif not (number > 1 and path[number - 2] == "events"):  # That part is the event's kind.
            place += f".{part[:40]}"
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        known = {name for kind in _parts(FilePart) for name in kind.model_fields}
        close = difflib.get_close_matches(str(path[-1]), known, n=1)
        message = "unknown field" + (f" (did you mean {close[0]!r}?)" if close else "")
    return place.removeprefix("."), message[0].lower() + message[1:]


def _parts(kind: type[FilePart]) -> Iterator[type[FilePart]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _parts(subclass)


def _broken_references(file: RunFile, prefix: str) -> Iterator[tuple[str, str]]:
    for source, record in file.earlier.agents.items() if file.earlier else ():
        for number, message in enumerate(record.messages):
            try:
                _check_message(message if isinstance(message, dict) else None)
            except ValueError as error:
                yield f"{prefix}earlier.threads[{source!r}].messages[{number}]", str(error)
    lengths: dict[str, int] = {}
    calls: set[str] = set()
    for number, event in enumerate(file.events):
        if isinstance(event, ToolRun):
            calls.add(event.key)
        if not isinstance(event, ModelRequest):
            continue
        family = told.family(event.source)
        known = lengths[family] if family in lengths else len(file.first_messages(family))
        lengths[family] = int(event.reply is not None)
        for index, item in enumerate(event.messages):
            place = f"{prefix}events[{number}].messages[{index}]"
            lengths[family] += item[1] - item[0] if isinstance(item, list) else 1
            if isinstance(item, list) and item[1] > known:
                yield place, f"it refers to {item[1]} earlier messages, and there are {known}"
            elif isinstance(item, dict) and isinstance(item["content"], list):
                for key in (it[RESULT] for it in item["content"] if it.keys() == {RESULT}):
                    if not isinstance(key, str) or key not in calls:
                        yield place, f"no tool event before it has the key {str(key)[:40]!r}"
    for number, child in enumerate(file.children):
        yield from _broken_references(child, f"{prefix}children[{number}].")
