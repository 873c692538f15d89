"""The marks that an answer can carry: that it is a denial, and that shared state came with it.

A mark is plain JSON inside the answer, so it goes wherever the answer does, and into an export.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from strands_belay.contract.views.models import Interrupt
from strands_belay.contract.wire import Json

_DENIAL, _ANSWER, _SHARED_STATE = "belay:denial", "belay:answer", "belay:shared_state"


class Denial(StrEnum):
    """A denial as a hook gets it. It is false, since `if not answer` would let a word approve."""

    NO = "no"
    # A typed word keeps its spelling, which a hook may compare with its own.
    CAPITALIZED, CAPITALS, LETTER, CAPITAL_LETTER = "No", "NO", "n", "N"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return repr(self.value)


_WORDS = [it.value for it in Denial]


def mark_a_typed_no(answer: Any) -> Any:
    """For an answer to an interrupt that a person typed, or that stands in for theirs."""
    is_no = isinstance(answer, str) and answer.strip() in _WORDS
    return {_DENIAL: answer.strip()} if is_no else answer


def mark_denials(answers: Json, questions: Iterable[Interrupt]) -> Json:
    """For the answers of a chat or A2A client, which can also deny with a boolean."""
    interrupts = {it.id for it in questions if it.kind == "interrupt"}
    return {id: _mark_a_denial(it) if id in interrupts else it for id, it in answers.items()}


def _mark_a_denial(answer: Any) -> Any:
    match answer:
        case False | {"approved": False}:
            # An object that says no is true to `if not answer`, whatever else it holds.
            return {_DENIAL: Denial.NO.value}
    return mark_a_typed_no(answer)


def for_a_hook(answer: Any) -> Any:
    """Any answer that is not marked as a denial is the caller's own value, and stays as it is."""
    if isinstance(answer, dict) and _DENIAL in answer:
        return Denial(answer[_DENIAL]) if answer[_DENIAL] in _WORDS else Denial.NO
    return answer


def one_of(answers: list[Any]) -> Any:
    """Strands takes one answer for interrupts that have one id. Answers that differ deny."""
    if all(it == answers[0] for it in answers):
        return answers[0]
    return next((it for it in answers if not for_a_hook(it)), {_DENIAL: Denial.NO.value})


def as_shown(answer: Any) -> Any:
    """For events, in which a denial is its word."""
    return meant.value if isinstance(meant := for_a_hook(answer), Denial) else meant


def with_shared_state(answer: Any, state: Json | None) -> Any:
    """An answer that also sets the top agent's `state["shared"]`."""
    return answer if state is None else {_ANSWER: answer, _SHARED_STATE: state}


def split_shared_state(sent: Any) -> tuple[Any, Any]:
    """The answer itself, and the state that came with it or None."""
    if isinstance(sent, dict) and sent.keys() == {_ANSWER, _SHARED_STATE}:
        return sent[_ANSWER], sent[_SHARED_STATE]
    return sent, None
