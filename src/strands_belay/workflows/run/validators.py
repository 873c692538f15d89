"""Checks people's updates. A refused update leaves no trace in history."""

from collections.abc import Sequence
from typing import Any, NoReturn

from temporalio.exceptions import ApplicationError

from strands_belay.contract import sizes
from strands_belay.contract.errors import BelayError, ConflictError, InvalidRequestError
from strands_belay.contract.state import State
from strands_belay.contract.wire import size_of


def check_answers(state: State, args: Sequence[Any]) -> None:
    answers = args[0] if len(args) == 1 else None
    if not isinstance(answers, dict) or not answers:
        _refuse(InvalidRequestError('Give answers by question id, such as {"q1": "yes"}.'))
    open_ids = [question.id for question in state.checkpoint.unanswered]
    for id, answer in answers.items():
        if id not in open_ids and id in {f"q{n + 1}" for n in range(state.checkpoint.asked)}:
            _refuse(ConflictError(f"The question {id!r} has been answered already."))
        if state.status != "waiting":
            _refuse(ConflictError(f"The run is {state.status}, not waiting for an answer."))
        if id not in open_ids:
            asked = ", ".join(open_ids)
            _refuse(InvalidRequestError(f"No question {id[:40]!r}. The run asks: {asked}."))
        if answer is None:
            _refuse(InvalidRequestError(f"The answer to {id!r} must not be null."))
    _check_size(answers, "The answer")


def check_steer(state: State, args: Sequence[Any], *, closing: bool) -> None:
    text = args[0] if len(args) == 1 else None
    if not isinstance(text, str) or not text.strip():
        _refuse(InvalidRequestError("A steer must be text, and not empty."))
    if closing or state.stop or (state.checkpoint.multi_agent and state.checkpoint.answer):
        _refuse(ConflictError("Too late to steer: the run is ending. Resume it with a prompt."))
    _check_size([text, *state.steers.values()], "The text of the unread steers")


def _check_size(value: Any, what: str) -> None:
    try:
        sizes.check_note(size_of(value), what)
    except BelayError as error:
        _refuse(error)


def _refuse(error: BelayError) -> NoReturn:
    raise ApplicationError(str(error), type=type(error).__name__)
