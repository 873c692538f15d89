"""Decides what an attempt does with a tool call that an earlier attempt may have begun."""

from enum import Enum, auto

from strands_belay.app.spec import ToolPolicy
from strands_belay.contract.views.models import ToolStatus


class CallKind(Enum):
    LOCAL = auto()
    """An ordinary tool, which a recorded reply asked for."""
    SUB_AGENT = auto()
    """`agent.as_tool()`. The sub-agent's own calls are recorded, so it can carry on."""
    REMOTE = auto()
    """A tool whose work goes on in another system, where it can be found again."""
    WAITING = auto()
    """A tool that only waits for an activity or for the caller."""
    NESTED = auto()
    """A call that is in no recorded reply: a tool, a hook or an unrecorded agent made it."""


REATTACHED = (CallKind.SUB_AGENT, CallKind.REMOTE, CallKind.WAITING)


class Recovery(Enum):
    RUN = auto()
    REATTACH = auto()
    """Call the tool again, and it finds the work that it had begun."""
    REPORT = auto()
    """Do not run it. Tell the model that it was interrupted, or that its outcome is unknown."""
    SETTLE = auto()
    """Ask a person, or the policy's function, what became of it."""


def recover(status: ToolStatus | None, policy: ToolPolicy, kind: CallKind) -> Recovery:
    """`status` is what the journal says of the call, and None if it was never permitted."""
    if status is None:
        return Recovery.RUN
    if kind in REATTACHED:
        return Recovery.REATTACH
    # A tool that paused on a question runs again from its top, as it does in Strands.
    if status == "paused" or policy.on_crash == "retry":
        return Recovery.RUN
    return Recovery.REPORT if policy.on_crash in (None, "report") else Recovery.SETTLE
