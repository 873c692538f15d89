"""The phases of a tool call, as a pure state machine."""

from enum import Enum, auto


class ToolPhase(Enum):
    NEW = auto()
    """The agent's hooks are deciding whether and how to make the call."""
    AWAITING_PERMIT = auto()
    RUNNING = auto()
    RETURNED = auto()
    """The tool has given its result, and the agent's hooks may still change it."""
    REPORTED = auto()
    """The tool is not run. The model gets an error that says why."""
    TIMED_OUT = auto()
    """The tool is being cancelled, and the model gets an error that says so."""
    CANCELLING = auto()
    """The tool is being cancelled, and the call gets no result."""
    WITHDRAWN = auto()
    """The tool was never started, and a later attempt may start it."""
    PAUSED = auto()
    """A hook or the tool has a question for a person."""
    RETRIED = auto()
    """A hook asked for the call again, and a new `ToolCall` has taken its place."""
    RECORDED = auto()
    CANCELLED = auto()
    STILL_RUNNING = auto()


class ToolEvent(Enum):
    PERMIT_REQUESTED = auto()
    PERMIT_GRANTED = auto()
    NOT_TO_BE_RUN = auto()
    RESULT_GIVEN = auto()
    QUESTION_ASKED = auto()
    TIME_RAN_OUT = auto()
    CANCEL_REQUESTED = auto()
    """By a stop, a refused permit, a handover, or Strands itself."""
    RETRY_REQUESTED = auto()
    RESULT_RECORDED = auto()
    EXITED = auto()
    GAVE_UP_WAITING = auto()


_P, _E = ToolPhase, ToolEvent
_NEXT = {
    (_P.NEW, _E.PERMIT_REQUESTED): _P.AWAITING_PERMIT,
    (_P.NEW, _E.NOT_TO_BE_RUN): _P.REPORTED,
    (_P.NEW, _E.QUESTION_ASKED): _P.PAUSED,
    (_P.NEW, _E.CANCEL_REQUESTED): _P.WITHDRAWN,
    # A hook or middleware can give the result, or ask again, with the tool never reached.
    (_P.NEW, _E.RESULT_RECORDED): _P.RECORDED,
    (_P.NEW, _E.RETRY_REQUESTED): _P.RETRIED,
    (_P.AWAITING_PERMIT, _E.PERMIT_GRANTED): _P.RUNNING,
    (_P.AWAITING_PERMIT, _E.CANCEL_REQUESTED): _P.WITHDRAWN,
    (_P.RUNNING, _E.RESULT_GIVEN): _P.RETURNED,
    (_P.RUNNING, _E.QUESTION_ASKED): _P.PAUSED,
    (_P.RUNNING, _E.TIME_RAN_OUT): _P.TIMED_OUT,
    (_P.RUNNING, _E.CANCEL_REQUESTED): _P.CANCELLING,
    (_P.RETURNED, _E.RESULT_RECORDED): _P.RECORDED,
    (_P.RETURNED, _E.RETRY_REQUESTED): _P.RETRIED,
    (_P.RETURNED, _E.QUESTION_ASKED): _P.PAUSED,
    (_P.RETURNED, _E.CANCEL_REQUESTED): _P.CANCELLING,
    (_P.REPORTED, _E.RESULT_RECORDED): _P.RECORDED,
    (_P.REPORTED, _E.CANCEL_REQUESTED): _P.WITHDRAWN,
    (_P.TIMED_OUT, _E.RESULT_RECORDED): _P.RECORDED,
    (_P.TIMED_OUT, _E.RETRY_REQUESTED): _P.RETRIED,
    (_P.TIMED_OUT, _E.CANCEL_REQUESTED): _P.CANCELLING,
    (_P.CANCELLING, _E.EXITED): _P.CANCELLED,
    (_P.CANCELLING, _E.GAVE_UP_WAITING): _P.STILL_RUNNING,
}


def transition(phase: ToolPhase, event: ToolEvent) -> ToolPhase:
    """An event that is not listed for a phase leaves it as it is.

    That is how races are settled: a permit that arrives after a stop finds the call WITHDRAWN,
    and a result that arrives after one finds it CANCELLING.
    """
    return _NEXT.get((phase, event), phase)


def accepts(phase: ToolPhase, event: ToolEvent) -> bool:
    return (phase, event) in _NEXT
