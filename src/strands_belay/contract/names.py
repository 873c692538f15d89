"""Names on the wire. Stored histories hold them, so none may change."""

from typing import Final
from urllib.parse import quote

TASK_QUEUE: Final = "belay"
MEMO: Final = "belay"

RUN_WORKFLOW: Final = "BelayRun"
CONVERSATION_WORKFLOW: Final = "BelayConversation"
CATALOG_WORKFLOW: Final = "BelayCatalog"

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

AGENT_ACTIVITY: Final = "belay.agent"
ABANDON_ACTIVITY: Final = "belay.abandon"
LOAD_ACTIVITY: Final = "belay.load"
JOIN_ACTIVITY: Final = "belay.join"
FORWARD_ACTIVITY: Final = "belay.forward"
COLLECT_ACTIVITY: Final = "belay.collect"
CATALOG_ACTIVITY: Final = "belay.catalog"

CONVERSATION_PREFIX: Final = "belay-conversation:"


def conversation_workflow_id(task_queue: str, conversation: str) -> str:
    # Escaped, so that no name on one task queue can reach a conversation on another.
    return f"{CONVERSATION_PREFIX}{quote(task_queue)}:{conversation}"
