"""The questions that Strands' interrupts become, on their way up to what waits for people.

The agent or graph that raises an interrupt records the question, so that people see whose it is
even while something beside it sleeps. Each invocation that the interrupt then ends takes the
question over, under the id that Strands gives it there. Only the outermost one waits.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from strands.interrupt import Interrupt

from strands_belay.contract.journal.entries import Ask
from strands_belay.contract.journal.state import Question
from strands_belay.contract.requests.marked_answers import one_of
from strands_belay.contract.wire import Json, decode, for_callers
from strands_belay.engine.attempt.attempt import Attempt


def every(attempt: Attempt) -> list[Question]:
    with attempt.lock:
        return list(attempt.state.checkpoint.questions.values())


def on_their_way(attempt: Attempt, *inside: str) -> list[Question]:
    """Those whose holders' keys start with one of `inside`."""
    return [it for it in every(attempt) if it.is_on_its_way and it.holder.startswith(inside)]


def ask(
    key: str,
    source: str,
    raised: Iterable[Interrupt],
    inner: Callable[[str], list[Question]],
    *,
    passes_on: bool,
) -> Ask:
    """`inner` gives the questions, if any, that have been recorded for an interrupt's id."""
    questions: list[Json] = [
        {"id": it.id, "inner": [question.interrupt.id for question in found]}
        if (found := inner(it.id))
        else {"id": it.id, "name": it.name, "reason": for_callers(it.reason)}
        for it in raised
    ]
    return Ask(invocation=key, source=source, questions=questions, passes_on=passes_on)


def answer_for(asked: Iterable[Question]) -> Any:
    """For questions that Strands knows by one id, as when two calls have one `toolUseId`."""
    return decode(one_of([it.answer for it in asked]))


def answers_with_shared_ids(attempt: Attempt, source: str) -> dict[str, Any]:
    """The answers to `source`, by its own ids, where another's interrupt came to have the same id.

    Two nodes' models can give their tool uses one id. A graph would then give both nodes the same
    answer, and so make a call that was denied.
    """
    questions = every(attempt)
    uses = Counter(it.passed_to for it in questions if it.passed_to)
    own = [it for it in questions if it.interrupt.source == source]
    latest = {it.strands_id: it for it in own}
    return {
        id: answer_for(it for it in own if (it.strands_id, it.passed_to) == (id, last.passed_to))
        for id, last in latest.items()
        if last.passed_to and uses[last.passed_to] > 1 and last.answer is not None
    }
