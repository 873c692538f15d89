"""Checks what people send to an open run: by its workflow, or by a client while no worker is up."""

import math
from typing import Any

from strands_belay.contract import budget, sizes
from strands_belay.contract.errors import ConflictError, InvalidRequestError
from strands_belay.contract.journal.state import State
from strands_belay.contract.requests import client_tools
from strands_belay.contract.requests.marked_answers import split_shared_state
from strands_belay.contract.views.models import Interrupt
from strands_belay.contract.views.readings import shown_questions
from strands_belay.contract.wire import decode, size_of

RETRY, UNKNOWN = "retry", "unknown"
SETTLEMENTS = '{"result": ...}, "retry" or "unknown"'
USE_RECORDED, RUN_AGAIN, STOP = "use_recorded", "run_again", "stop"


def check_answers(state: State, sent: Any, now: float) -> None:
    if not isinstance(sent, dict) or not sent:
        raise InvalidRequestError('Give answers by question id, such as {"q1": "yes"}.')
    answers, states = {}, {}
    for id, it in sent.items():
        answers[id], states[id] = split_shared_state(it)
    open = {question.id: question for question in shown_questions(state)}
    settled = {f"q{n + 1}" for n in range(state.checkpoint.asked)}
    settled -= {question.id for question in state.checkpoint.unanswered}
    for id, answer in answers.items():
        if id in settled:
            raise ConflictError(f"The question {id!r} has been answered already.")
        if not open:
            doing = "paused" if state.status == "waiting" else state.status
            raise ConflictError(f"The run is {doing}, not waiting for an answer.")
        if id not in open:
            raise InvalidRequestError(f"No question {id[:40]!r}. The run asks: {', '.join(open)}.")
        if answer is None:
            raise InvalidRequestError(f"The answer to {id!r} must not be null.")
        if (expiry := open[id].expires_at) and expiry.timestamp() <= now:
            raise ConflictError(f"The question {id!r} has expired.")
    results = {id: it for id, it in answers.items() if open[id].kind == "client_tool"}
    sizes.check_message(size_of(results), "The tool result")
    sizes.check_note(size_of({id: answers[id] for id in answers.keys() - results}), "The answer")
    for id, answer in answers.items():
        _check_shape(open[id], answer)
        _check_shared_state(states[id])


def check_steer(state: State, text: Any, *, closing: bool = False) -> None:
    if not isinstance(text, str) or not text.strip():
        raise InvalidRequestError("A steer must be text, and not empty.")
    if closing or state.stop or (state.checkpoint.multi_agent and state.checkpoint.answer):
        raise ConflictError("Too late to steer: the run is ending. Resume it with a prompt.")
    sizes.check_note(size_of([text, *state.steers.values()]), "The text of the unread steers")


def is_settlement(answer: Any) -> bool:
    """Whether it says what became of a call whose outcome was unknown."""
    return set(answer) == {"result"} if isinstance(answer, dict) else answer in (RETRY, UNKNOWN)


def _check_encoding(value: Any) -> None:
    try:
        decode(value)
    except (TypeError, ValueError):
        raise InvalidRequestError("A $base64 value in the answer is not valid base64.") from None


def _check_shared_state(shared: Any) -> None:
    if not isinstance(shared, dict | None):
        raise InvalidRequestError("The shared state in an answer must be an object.")
    sizes.check_note(size_of(shared), "shared_state")
    _check_encoding(shared)


def _check_shape(question: Interrupt, answer: Any) -> None:
    _check_encoding(answer)
    match question.kind:
        case "client_tool":
            client_tools.check_result(answer)
        case "unknown_outcome" if not is_settlement(answer):
            raise InvalidRequestError(f"The answer to {question.id!r} must be {SETTLEMENTS}.")
        case "unknown_outcome" if isinstance(answer, dict):
            client_tools.check_result(answer["result"])
        case "changed_course" if answer not in (USE_RECORDED, RUN_AGAIN, STOP):
            raise InvalidRequestError(
                f'The answer to {question.id!r} must be "use_recorded", "run_again" or "stop".'
            )
        case "budget" if answer not in (budget.WRAP_UP, budget.STOP):
            limits = question.reason["limits"]
            if not (
                isinstance(answer, dict)
                and answer
                and all(
                    unit in limits and _is_an_amount(unit, more) for unit, more in answer.items()
                )
            ):
                example = ", ".join(f'"{unit}": {limit:g}' for unit, limit in limits.items())
                raise InvalidRequestError(
                    f'The answer to {question.id!r} must be "wrap_up", "stop", or how much to add '
                    f"to its limits, such as {{{example}}}."
                )


def _is_an_amount(unit: str, more: Any) -> bool:
    is_number = type(more) in (int, float) and 0 < more < 1e15
    return is_number and (unit == "cost" or more == math.floor(more))
