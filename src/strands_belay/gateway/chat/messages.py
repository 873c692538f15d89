"""A client's list of messages, whatever its protocol."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile, groupby
from typing import Literal

from strands_belay.contract.wire import Json

MAX_UNSENT = 20
"""How many user messages in a row are looked at, in case earlier requests never arrived."""
Whole = Literal["stated", "recognized"] | None
"""How it is known that a client always sends its whole list, so that a lone message is a first."""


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
