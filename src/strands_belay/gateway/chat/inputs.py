"""What both chat protocols read from a request in the same way."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, groupby
from typing import Annotated, Any, Literal
from urllib.parse import unquote_to_bytes

from fastapi import Query

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests import media
from strands_belay.contract.requests.client_tools import ClientTool
from strands_belay.contract.views.models import View
from strands_belay.contract.wire import Json

MAX_PARTS = 1000
MAX_UNSENT = 20
"""How many user messages in a row are looked at, in case earlier requests never arrived."""
Whole = Literal["stated", "recognized"] | None
"""How it is known that a client always sends its whole list, so that a lone message is a first."""
History = Annotated[
    Literal["whole"] | None,
    Query(description="The client always sends its whole list, so it can edit its first message."),
]


class Stopped(View):
    stopped: list[str]
    """The ids of the runs that were open."""


@dataclass(frozen=True)
class Said:
    """A user message that no reply follows."""

    id: str
    blocks: list[Json]


@dataclass(frozen=True)
class Earlier:
    """A message before those. Only its text is read, so it can forge no call and no approval."""

    id: str
    role: str
    text: str


@dataclass(frozen=True)
class Submission:
    earlier: list[Earlier]
    said: list[Said]
    whole: Whole

    @property
    def copy(self) -> str:
        """The name of the client's copy of the chat. See `copies`."""
        return next((it.id for it in self.earlier if it.role == "user"), self.said[0].id)


def submission(
    messages: list[Json], blocks_of: Callable[[Json], list[Json]], whole: Whole
) -> Submission:
    """A client's system messages are passed over, and never read."""
    rest = [it for it in messages if it["role"] not in ("system", "developer")]
    said: list[Said] = []
    while rest and rest[-1]["role"] == "user" and len(said) < MAX_UNSENT:
        message = rest.pop()
        said.insert(0, Said(message["id"], blocks_of(message)))
    own = (it for it in rest if it["role"] in ("user", "assistant") and not it.get("subagentRunId"))
    return Submission([Earlier(it["id"], it["role"], _text_of(it)) for it in own], said, whole)


def last_of_the_user(earlier: list[Earlier]) -> Earlier | None:
    return next((it for it in reversed(earlier) if it.role == "user"), None)


def as_import(earlier: list[Earlier]) -> list[Json]:
    """Strands messages. A greeting is left out, since providers want the user to speak first."""
    spoken = dropwhile(lambda it: it.role != "user", (it for it in earlier if it.text.strip()))
    return [
        {"role": role, "content": [{"text": "\n\n".join(it.text for it in in_a_row)}]}
        for role, in_a_row in groupby(spoken, key=lambda it: it.role)
    ]


def _text_of(message: Json) -> str:
    """The AI SDK calls them parts and AG-UI content, and both write a text in the same way."""
    parts = message.get("parts", message.get("content"))
    if isinstance(parts, str):
        return parts
    texts = []
    for part in parts if isinstance(parts, list) else ():
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
    return "\n\n".join(texts)


def check_body(body: Any) -> tuple[Json, list[Json]]:
    """The body's other fields, and its messages."""
    if not isinstance(body, dict):
        raise InvalidRequestError("Send a JSON object, with `Content-Type: application/json`.")
    messages = body.get("messages")
    if not isinstance(messages, list):
        raise InvalidRequestError("Invalid request: messages must be a list.")
    for place, message in enumerate(messages):
        match message:
            case {"id": str(), "role": str()}:
                continue
        raise InvalidRequestError(f"Invalid request: messages[{place}] needs an id and a role.")
    return {key: value for key, value in body.items() if key != "messages"}, messages


def check_parts(parts: Any) -> None:
    if isinstance(parts, list) and len(parts) > MAX_PARTS:
        raise InvalidRequestError(f"A user's message can have {MAX_PARTS:,} parts.")


def block_at(url: str, media_type: str, name: str, place: int) -> Json:
    """A `data:` address holds its file. Any other is only named to the model."""
    if not url.startswith("data:"):
        return media.block_of_address(url, media_type, name)
    head, _, content = url.removeprefix("data:").partition(",")
    data = (
        from_base64(content)
        if head.endswith(";base64")
        else unquote_to_bytes(content.encode(errors="replace"))
    )
    return media.block_of_file(data, media_type or head.partition(";")[0], name, place)


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise InvalidRequestError("An attachment is not valid base64.") from None


def client_tool(name: Any, description: Any, schema: Any) -> ClientTool:
    fields = {"name": name, "description": description or name}
    return ClientTool.parse(fields | ({"input_schema": schema} if schema else {}), "tool")


def attachments(blocks: list[Json]) -> Iterator[str | tuple[str, str, str]]:
    """A prompt's texts, and for each of its files the kind, the media type and the base64."""
    for block in blocks:
        if "text" in block:
            yield block["text"]
        elif file := media.file_in(block):
            yield file[0], file[1], base64.b64encode(file[2]).decode()


def result_of(value: Any, error: str | None) -> Any:
    """A client tool's result, as an answer. An answer cannot be null."""
    if error is not None:
        return {"status": "error", "content": [{"text": error or "The tool failed."}]}
    return "null" if value is None else value
