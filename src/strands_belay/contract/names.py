"""Names on the wire. Stored histories hold them, so none may change."""

import hashlib
from typing import Final
from urllib.parse import quote

from strands_belay.contract import owners

TASK_QUEUE: Final = "belay"
MEMO: Final = "belay"
CONVERSATION_MEMO: Final = "belay_conversation"
RESUMES_MEMO: Final = "belay_resumes"
LINEAGE_MEMO: Final = "belay_lineage"
RESUMED_RUN_MEMO: Final = "belay_resumed_run"
RESUMED_AS_MEMO: Final = "belay_resumed_as"
ENTRIES_MEMO: Final = "belay_entries"
"""A pipeline has no activity to write its journal, so its questions reach readers this way."""
DELETED: Final = "Deleted by Belay."
"""The reason with which a conversation's workflows are terminated before they are deleted."""

RUN_WORKFLOW: Final = "BelayRun"
CONVERSATION_WORKFLOW: Final = "BelayConversation"
PAGE_WORKFLOW: Final = "BelayConversationPage"
WATCHER_WORKFLOW: Final = "BelayConversationWatcher"
CATALOG_WORKFLOW: Final = "BelayCatalog"
NOTICE_WORKFLOW: Final = "BelayNotice"
ARCHIVE_WORKFLOW: Final = "BelayArchive"
ARCHIVE_PAGE_WORKFLOW: Final = "BelayArchivePage"
SESSION_CLAIM_WORKFLOW: Final = "BelaySessionClaim"
SESSION_REMOVAL_WORKFLOW: Final = "BelaySessionRemoval"
RESUMED_WORKFLOW: Final = "BelayResumed"
LEDGER_WORKFLOW: Final = "BelayLedger"
SPEND_WORKFLOW: Final = "BelaySpend"
OTHER_WORKFLOWS: Final = (
    ARCHIVE_PAGE_WORKFLOW,
    ARCHIVE_WORKFLOW,
    CATALOG_WORKFLOW,
    CONVERSATION_WORKFLOW,
    LEDGER_WORKFLOW,
    NOTICE_WORKFLOW,
    PAGE_WORKFLOW,
    RESUMED_WORKFLOW,
    SESSION_CLAIM_WORKFLOW,
    SESSION_REMOVAL_WORKFLOW,
    SPEND_WORKFLOW,
    WATCHER_WORKFLOW,
)
"""Every type above that is not a run. A listing of runs leaves them out."""

# For people and their programs.
STOP: Final = "stop"
PROGRESS: Final = "progress"
RESPOND: Final = "respond"
STEER: Final = "steer"
CLOSE: Final = "close"

# Between Belay's own parts.
COMMIT: Final = "belay.commit"
WAIT: Final = "belay.wait"
PART: Final = "belay.part"
JOIN: Final = "belay.join"
TURN: Final = "belay.turn"
LEAVE: Final = "belay.leave"
DELIVER: Final = "belay.deliver"
SHARE: Final = "belay.share"
DRAW: Final = "belay.draw"
ADMIT: Final = "belay.admit"
LEDGER: Final = "belay.ledger"
HOLD: Final = "belay.hold"
SWEEP: Final = "belay.sweep"

AGENT_ACTIVITY: Final = "belay.agent"
ABANDON_ACTIVITY: Final = "belay.abandon"
RELEASE_ACTIVITY: Final = "belay.release"
LOAD_ACTIVITY: Final = "belay.load"
JOIN_ACTIVITY: Final = "belay.join"
CHECK_ACTIVITY: Final = "belay.check"
FORWARD_ACTIVITY: Final = "belay.forward"
COLLECT_ACTIVITY: Final = "belay.collect"
LOG_ACTIVITY: Final = "belay.log"
CATALOG_ACTIVITY: Final = "belay.catalog"
CHILDREN_ACTIVITY: Final = "belay.children"
POST_ACTIVITY: Final = "belay.post"
AUDIT_ACTIVITY: Final = "belay.audit"
SPEND_ACTIVITY: Final = "belay.spend"
SWEEP_ACTIVITY: Final = "belay.sweep"
SESSION_REMOVAL_ACTIVITY: Final = "belay.remove_from_sessions"

CONVERSATION_PREFIX: Final = "belay-conversation:"
BACKGROUND_PREFIX: Final = "background-"
"""With the key of the tool call that starts a background run, it makes that run's id."""
OWN_QUEUE_PREFIX: Final = "belay-worker:"
PAGE_PREFIX: Final = "belay-page:"
NOTICE_PREFIX: Final = "belay-notice:"
RESUMED_PREFIX: Final = "belay-resumed:"
LEDGER_PREFIX: Final = "belay-ledger:"
_ARCHIVE_PREFIX: Final = "belay-archive:"
_SESSION_PREFIX: Final = "belay-session:"
_SESSION_REMOVAL_PREFIX: Final = "belay-session-removal:"
_WATCHER_PREFIX: Final = "belay-watcher:"
RESERVED_PREFIXES: Final = (
    CONVERSATION_PREFIX,
    LEDGER_PREFIX,
    NOTICE_PREFIX,
    PAGE_PREFIX,
    RESUMED_PREFIX,
    _ARCHIVE_PREFIX,
    _SESSION_PREFIX,
    _SESSION_REMOVAL_PREFIX,
    _WATCHER_PREFIX,
)
"""No run's id may start with one of these, or it could take the place of another workflow."""
MAX_ID_BYTES: Final = 255
"""What many clusters allow in the id of a workflow or an update, and in a task queue's name."""


def fits(id: str) -> bool:
    return len(_utf8(id)) <= MAX_ID_BYTES


def within_limit(id: str) -> str:
    """`id` if it fits. Otherwise its beginning, and a digest that keeps it apart from others."""
    return id if fits(id) else f"{_cut(id, 160)}~{_digest(id)}"


def summary(agent: str | None) -> str | None:
    """An agent's name, cut to fit the label that Temporal's UI shows."""
    return agent and _cut(agent, 200)


def conversation_workflow_id(task_queue: str, conversation: str) -> str:
    id = spelled_out_conversation_id(task_queue, conversation)
    # No spelled-out id can equal the second form, because `quote` escapes "#".
    return (
        id if fits(id) else f"{conversation_prefix(owners.prefix_of(conversation))}#{_digest(id)}"
    )


def conversation_prefix(owner_prefix: str) -> str:
    """What the workflow ids of one owner's conversations start with."""
    return f"{CONVERSATION_PREFIX}#{owner_prefix}" if owner_prefix else CONVERSATION_PREFIX


def spelled_out_conversation_id(task_queue: str, conversation: str) -> str:
    """The id at any length. Conversations in format 1 have it, where the server allowed that."""
    # The task queue is escaped, so that no name on one can reach a conversation on another.
    prefix = conversation_prefix(owners.prefix_of(conversation))
    return f"{prefix}{quote(task_queue)}:{owners.unqualified(conversation)}"


def conversation_in(workflow_id: str) -> str | None:
    """The name in a spelled-out id of the operator's, which is all that format 1 has."""
    rest = workflow_id.removeprefix(CONVERSATION_PREFIX)
    return None if rest.startswith("#") else rest.partition(":")[2]


def page_workflow_id(task_queue: str, conversation: str, page: int) -> str:
    digest = _digest(spelled_out_conversation_id(task_queue, conversation))
    return f"{PAGE_PREFIX}{owners.prefix_of(conversation)}{digest}:{page}"


def resumed_workflow_id(run: str, started_at: float) -> str:
    """The start time is part of it, because a later run can take the id of one that has gone."""
    return RESUMED_PREFIX + owners.prefix_of(run) + _digest(f"{run}\n{started_at}")


def owners_ledger_id(task_queue: str, owner: str | None) -> str:
    return LEDGER_PREFIX + owners.prefix(owner) + _digest(task_queue)


def runs_ledger_id(run: str, started_at: float) -> str:
    # A workflow and the readers of its history can differ in the last digits of its start time.
    return LEDGER_PREFIX + owners.prefix_of(run) + _digest(f"{run}\n{started_at:.3f}")


def pinned_queue(run: str) -> str:
    """The task queue that only the command with `--worker` for this run polls."""
    return f"belay-run:{_digest(run)}"


def watcher_workflow_id(segment: str) -> str:
    """`segment` is the Temporal run id of the conversation's segment that it watches."""
    return _WATCHER_PREFIX + segment


def archive_workflow_id(holder: str) -> str:
    """`holder` is the workflow id of the conversation, or of the lone run, that writes to it."""
    return _ARCHIVE_PREFIX + _digest(holder)


def session_claim_id(*parts: str) -> str:
    return _SESSION_PREFIX + _digest("\n".join(parts))


def session_removal_id(conversation_workflow: str) -> str:
    return _SESSION_REMOVAL_PREFIX + _digest(conversation_workflow)


def notice_workflow_id(*parts: str) -> str:
    return NOTICE_PREFIX + _digest("\n".join(parts))


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _cut(text: str, size: int) -> str:
    return _utf8(text)[:size].decode(errors="ignore")


def _digest(text: str) -> str:
    return hashlib.sha256(_utf8(text)).hexdigest()[:32]
