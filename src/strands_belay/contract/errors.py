"""Belay's errors. Each message is one line that names the cause and the way out."""


class BelayError(Exception):
    """The base of every error that Belay raises."""


class InvalidRequestError(BelayError, ValueError):
    """An argument, or an app's set-up, is wrong."""


class TooLargeError(InvalidRequestError):
    """Something is past a size limit."""


class NotFoundError(BelayError):
    """No such run, conversation or agent, or it has left Temporal's retention."""


class ConflictError(BelayError):
    """The request is well formed, but the run or conversation is in no state to take it."""


class ForbiddenError(BelayError):
    """An owner has asked for what only the operator may do."""


class UnavailableError(BelayError):
    """Temporal, or a worker that the call needs, did not answer."""


class UnknownOutcomeError(BelayError):
    """A crash or a stop cut a `once` function short, so it may or may not have taken effect."""


class ModelTimeoutError(TimeoutError):
    """A model sent nothing for longer than its agent's `model_timeout`."""


_BY_NAME = {
    kind.__name__: kind
    for kind in (
        InvalidRequestError,
        TooLargeError,
        NotFoundError,
        ConflictError,
        ForbiddenError,
        UnavailableError,
    )
}


def rebuild(type_name: str | None, message: str) -> BelayError:
    """Turn an error that crossed the wire as a name and a message back into an exception."""
    return _BY_NAME.get(type_name or "", BelayError)(message)
