"""The phases of a model call, as a pure state machine."""

from enum import Enum, auto


class ModelPhase(Enum):
    NEW = auto()
    """The agent's hooks are running, and the model has not been asked yet."""
    STREAMING = auto()
    REPLIED = auto()
    """The reply is whole. The agent's hooks may still change it, or ask for another."""
    ACCEPTED = auto()
    """The reply is in the agent's messages, and not yet in the journal."""
    FAILED = auto()
    """The model raised. Strands may be waiting to try again."""
    RECORDED = auto()
    DISCARDED = auto()


class ModelEvent(Enum):
    REQUEST_SENT = auto()
    REPLY_ENDED = auto()
    ERROR_RAISED = auto()
    MESSAGE_ADDED = auto()
    STEP_RECORDED = auto()
    ABANDONED = auto()
    """The agent has gone on to another call, or has ended."""


_P, _E = ModelPhase, ModelEvent
_NEXT = {
    (_P.NEW, _E.REQUEST_SENT): _P.STREAMING,
    (_P.NEW, _E.ABANDONED): _P.DISCARDED,
    (_P.STREAMING, _E.REPLY_ENDED): _P.REPLIED,
    (_P.STREAMING, _E.ERROR_RAISED): _P.FAILED,
    (_P.STREAMING, _E.ABANDONED): _P.DISCARDED,
    (_P.REPLIED, _E.MESSAGE_ADDED): _P.ACCEPTED,
    (_P.REPLIED, _E.ERROR_RAISED): _P.FAILED,
    (_P.REPLIED, _E.ABANDONED): _P.DISCARDED,
    (_P.ACCEPTED, _E.STEP_RECORDED): _P.RECORDED,
    (_P.ACCEPTED, _E.ABANDONED): _P.DISCARDED,
    (_P.FAILED, _E.ABANDONED): _P.DISCARDED,
}


def transition(phase: ModelPhase, event: ModelEvent) -> ModelPhase:
    """An event that is not listed for a phase leaves it as it is."""
    return _NEXT.get((phase, event), phase)


def is_due(phase: ModelPhase) -> bool:
    """Whether the call is on its way to becoming a step."""
    return phase in (_P.NEW, _P.STREAMING, _P.REPLIED, _P.ACCEPTED)
