"""What a conversation stores, and the messages between its workflow and its activity.

Its log is a tree of records. Each names its parent and holds what one turn changed, so the context
after a turn is the fold of the records that lead to it. Nothing in the log is ever rewritten: to
replace a turn, the conversation goes back to that turn's parent and adds records from there.
"""

from typing import Any, Literal

from pydantic import Field

from strands_belay.contract.journal.changes import Change
from strands_belay.contract.journal.entries import Base
from strands_belay.contract.journal.state import Position, Record
from strands_belay.contract.protocol import Join
from strands_belay.contract.requests.request import Name, Prompt
from strands_belay.contract.views.models import File, Status, ToolCall, Usage
from strands_belay.contract.wire import Wire

LogAction = Literal["record", "discard", "rewind", "upgrade", "settings", "close", "close_if_ended"]

IS_CLOSED = (
    "is closed, or an operator has ended its workflow. Use another name, or delete it to use this "
    "one afresh"
)
LOST_PAGE = "LostPage"
"""The error type with which the log's activity says that a page has gone from Temporal."""


class StoredTurn(Wire):
    """What `turns()` shows of a run, less whatever the messages in the same record say already."""

    run: str
    agent: str = ""
    status: Status = "completed"
    prompt: Prompt | None = None
    prompt_in_message: Literal["text", "blocks"] | None = None
    """The form of the prompt, if it is the content of the first message that the turn added."""
    answer: str | None = None
    """None stands for the text of the last message that the turn added."""
    output: Any = None
    error: str | None = None
    tool_calls: list[ToolCall] = []
    children: list[str] = []
    """The runs that it started. A delete finds them here after the turn's own history is gone."""
    files: list[File] = []
    usage: Usage = Usage()
    started_at: float | None = None
    ended_at: float | None = None


class LogRecord(Wire):
    kind: Literal["turn", "import", "snapshot"] = "turn"
    """The change of an import or a snapshot is from an empty context, and not from the parent's."""
    parent: Position | None = None
    change: Change = Change()
    steers: dict[str, str] = {}
    origin: str = ""
    """The last turn whose work the context holds."""
    turn: StoredTurn | None = None


class ConversationMemo(Wire):
    """What readers and listings know of a conversation. It holds no text from any turn."""

    name: str = ""
    owner: str | None = None
    agent: str = ""
    created_at: float = 0
    updated_at: float = 0
    closed: bool = False
    has_log: bool = False
    """False in format 1, and until a worker has first seen a new conversation."""
    head: Position | None = None
    latest: str | None = None
    """The run that was last given the turn."""
    open: list[str] = []
    """The turns that are not in the log yet: the running one, then the first that wait."""


class TurnQueue(Record):
    """The state of a conversation's workflow. It is the input of each segment."""

    name: str = ""
    owner: str | None = None
    agent: str = ""
    created_at: float = 0
    updated_at: float = 0
    head: Base | None = None
    """The context of the next turn. None while the conversation is in format 1."""
    first_page: int | None = None
    """The page of the first record that leads to the head. None until an activity has looked."""
    idle_seconds: float | None = None
    """The workers' idle timeout, with 0 for never. None until one of them has said."""

    latest: str | None = None
    current: str | None = None
    leaving: bool = False
    """The running turn has said that it is ending."""
    dropped: bool = False
    """The running turn has been replaced, so its work will not join the context."""
    queue: list[str] = Field(default_factory=list)
    inbox: list[Join] = Field(default_factory=list)
    """Requests that have had no reply yet."""
    seen: list[str] = Field(default_factory=list)
    """Recent requests. The client and the run both send each one."""
    closed: bool = False
    stop_turns: bool = False
    """A close has asked for the open turns to be stopped, and they have yet to be told."""
    stopped_by: str | None = None

    def memo(self, *, waiting: int = 0) -> ConversationMemo:
        running = [self.current] if self.current and not self.dropped else []
        return ConversationMemo(
            name=self.name,
            owner=self.owner,
            agent=self.agent,
            created_at=self.created_at,
            updated_at=self.updated_at,
            closed=self.closed,
            has_log=self.head is not None,
            head=self.head.position if self.head else None,
            latest=self.latest,
            open=[*running, *self.queue[:waiting]],
        )


class Close(Wire):
    """The input of the `close` signal, which may also have none."""

    stop: bool = False
    by: Name | None = None


class LogRequest(Wire):
    """The input of the activity that works on a conversation's log.

    | Action | Effect |
    |---|---|
    | `record` | If `run` has ended, add its record after `head` |
    | `discard` | The same for a turn that was replaced. The head stays where it is |
    | `rewind` | Find the context that `run` began with |
    | `upgrade` | Write the log of a conversation in format 1 |
    | `settings` | None: only report the worker's settings |
    | `close` | Close the pages, so that Temporal's retention applies to them |
    | `close_if_ended` | The same, if an operator has terminated or deleted the conversation |
    """

    action: LogAction
    conversation: str
    head: Position | None = None
    first_page: int | None = None
    run: str = ""
    leaving: bool = False
    """The turn has said that it is ending, so its end is worth waiting for."""


class LogReply(Wire):
    head: Base | None = None
    """None if the turn to record has not ended, or the turn to rewind to is not in the log."""
    first_page: int | None = None
    origin: str = ""
    """After an upgrade, the last turn."""
    idle_seconds: float = 0
