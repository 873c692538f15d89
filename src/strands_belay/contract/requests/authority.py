"""Which answers are the owner's to give, and which only the operator's."""

from typing import Any

from strands_belay.contract import budget
from strands_belay.contract.errors import ForbiddenError, InvalidRequestError
from strands_belay.contract.journal.state import Question, State
from strands_belay.contract.requests.request import Author
from strands_belay.contract.wire import Json


def check_may_answer(state: State, answers: Json, author: Author) -> None:
    """Call it after `check_answers`, which has found each question and checked each shape."""
    for id, answer in answers.items():
        question = state.checkpoint.questions[id]
        if question.invocation == budget.ALLOWANCE and answer == budget.WRAP_UP:
            raise InvalidRequestError(
                f'The answer to {id!r} must be "stop", or how much to add to the allowance.'
            )
        if author.role == "owner":
            _check_for_an_owner(question, answer)


def _check_for_an_owner(question: Question, answer: Any) -> None:
    asked = question.interrupt
    if asked.kind == "budget" and answer == budget.STOP:
        return
    if asked.answered_by == "operator":
        raise ForbiddenError(f"Only the operator can answer the question {asked.id!r}.")
    if asked.kind == "budget" and isinstance(answer, dict):
        raised = budget.total([asked.reason["limits"], answer])
        for unit, most in asked.reason.get("ceiling", {}).items():
            if unit in answer and raised[unit] > most:
                raise ForbiddenError(
                    f"Only the operator can raise this run's limit above "
                    f"{budget.describe(unit, most)}."
                )
