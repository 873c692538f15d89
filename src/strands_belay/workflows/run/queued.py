"""A run's wait for its turn, which must not outlast its conversation.

A conversation that an operator terminates or deletes can tell nobody, so the run asks.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from itertools import count

from temporalio import workflow
from temporalio.exceptions import ActivityError

from strands_belay.contract import names
from strands_belay.contract.protocol import Join
from strands_belay.workflows import patches
from strands_belay.workflows.run import activities

FIRST_CHECK = timedelta(seconds=10)
_LONGEST_PAUSE = timedelta(minutes=30)
_FREQUENT_CHECKS = 500
"""A run that waits cannot roll over, so after this many checks it makes one a day."""
_CHECK_TIMEOUT = timedelta(seconds=30)


async def wait_while_open(join: Join, is_over: Callable[[], bool]) -> bool:
    """Wait until `is_over`. False if the conversation's workflow has ended before that."""
    if not is_over() and workflow.patched(patches.CHECK_WHILE_QUEUED):
        for checks in count():
            pause = min(FIRST_CHECK * 2 ** min(checks, 20), _LONGEST_PAUSE)
            pause = pause if checks < _FREQUENT_CHECKS else timedelta(days=1)
            await activities.wait_at_most(pause, is_over)
            if is_over():
                break
            if await _has_ended(join, is_over):
                return False
    await workflow.wait_condition(is_over)
    return True


async def _has_ended(join: Join, is_over: Callable[[], bool]) -> bool:
    activity = activities.start(names.CHECK_ACTIVITY, join, _CHECK_TIMEOUT)
    await workflow.wait_condition(lambda: activity.done() or is_over())
    if not activity.done():
        activity.cancel()
        return False
    with suppress(ActivityError):
        return await activities.value_of(activity) is False and not is_over()
    return False
