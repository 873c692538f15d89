"""The ids given to `workflow.patched`. Stored histories hold them, so none may change.

Each is asked for only where the old and the new commands differ, so most runs record none.
`RETRY_PREPARATION` is the exception: every turn and every resume records it.
"""

from typing import Final

COUNT_ACTIVITY_FAILURES: Final = "count-activity-failures"
COUNT_IDLE_ATTEMPTS: Final = "count-idle-attempts"
STOP_WHILE_PREPARING: Final = "stop-while-preparing"
HEED_LATER_STOPS: Final = "heed-later-stops"
HEED_SUGGESTED_ROLLOVER: Final = "heed-suggested-rollover"
CONVERSATION_LOG: Final = "conversation-log"
PIPELINE_BUDGET: Final = "pipeline-budget"
WAIT_FOR_AN_UPGRADED_WORKER: Final = "wait-for-an-upgraded-worker"
RETRY_PREPARATION: Final = "retry-preparation"
LIMIT_ID_BYTES: Final = "limit-id-bytes"
WATCH_CONVERSATION: Final = "watch-conversation"
CANCEL_CLOSES: Final = "cancel-closes"
CHECK_WHILE_QUEUED: Final = "check-while-queued"
PIPELINE_LEDGER: Final = "pipeline-ledger"
