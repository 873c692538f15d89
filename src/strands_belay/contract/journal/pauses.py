"""The part of the fold that deals with questions: how they open, hold a run and are answered.

Every pause is a question. An attempt that has nothing else to do writes `Wait` and ends. The run
goes on when a timer, an activity or its pipeline has answered, or when people have answered all.
"""

from datetime import UTC, datetime
from typing import Any

from strands_belay.contract.budget import (
    ALLOWANCE,
    BUDGET,
    QUESTIONS,
    SHARE,
    STOP,
    WRAP_UP,
    spent_unit,
)
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import messages
from strands_belay.contract.journal.state import (
    ROOT,
    SHARED,
    Checkpoint,
    Question,
    State,
)
from strands_belay.contract.requests.marked_answers import as_shown, split_shared_state
from strands_belay.contract.requests.request import Role, SharedBudget
from strands_belay.contract.sizes import NOTE
from strands_belay.contract.views import readings
from strands_belay.contract.views.models import Interrupt
from strands_belay.contract.wire import Json, size_of

CUT_SHORT: Json = {"cut_short": True}
"""The answer of an activity that was cancelled. Otherwise it has a `result` or an `error`."""
_REMEMBERED = 50


def drop(checkpoint: Checkpoint, key: str) -> None:
    checkpoint.questions = {id: it for id, it in checkpoint.questions.items() if it.holder != key}


def end(state: State, key: str) -> None:
    drop(state.checkpoint, key)
    state.waiting = state.waiting and _must_go_on_waiting(state)


def wake(state: State, id: str) -> None:
    """The signal can come before the activity's result that says the run is waiting."""
    state.woken = id
    state.waiting = state.waiting and _must_go_on_waiting(state)


def end_inside(state: State, call: str) -> None:
    """Strands' interrupts stay, because the agents that asked them still hold them."""
    for question in list(state.checkpoint.questions.values()):
        if question.invocation.startswith(f"{call}/") and question.interrupt.kind != "interrupt":
            end(state, question.invocation)


def ask(checkpoint: Checkpoint, entry: e.Ask) -> None:
    drop(checkpoint, entry.invocation)
    said = checkpoint.record_of(entry.source).messages
    calls, slot = messages.asked_calls(said), entry.invocation.partition("?")[2]
    # Two calls can have one id. The entry of a call that asks by itself names that call's slot.
    calls.sort(key=lambda it: it.key != messages.call_key(said[-1].get("tracking_id"), slot))
    for asked in entry.questions:
        if "inner" in asked:
            for question in filter(None, map(checkpoint.questions.get, asked["inner"])):
                question.passed_to = (entry.invocation, asked["id"])
                question.is_on_its_way = entry.passes_on
            continue
        # Strands puts the id of the tool use into the id of an interrupt that is about one.
        call = next((it.key for it in calls if f":{it.id}:" in asked["id"]), None)
        # Strands reuses its ids, which would let a repeated answer approve the next question.
        id = _next_id(checkpoint)
        interrupt = Interrupt(
            id=id, name=asked["name"], reason=asked["reason"], source=entry.source, call=call
        )
        checkpoint.questions[id] = Question(
            interrupt=interrupt,
            invocation=entry.invocation,
            strands_id=asked["id"],
            is_on_its_way=entry.passes_on,
        )


def begin(state: State, entry: e.BeginPause) -> None:
    checkpoint = state.checkpoint
    drop(checkpoint, entry.key)
    fields = entry.model_dump(include={"kind", "name", "source", "reason"})
    if entry.kind in ("client_tool", "unknown_outcome"):
        fields["call"] = entry.key.rpartition("/")[0]
    question = Question(
        interrupt=Interrupt(id="", expires_at=_time(entry.until), **fields),
        invocation=entry.key,
        default=True if entry.kind == "timer" else None,
        activity=entry.activity,
    )
    if question.is_for_people:
        id = _next_id(checkpoint)
    else:
        # An activity gets this as its id, which must differ if its call is made again.
        state.pauses += 1
        id = f"{entry.key.partition('/')[0] or entry.kind}-{state.pauses}"
    _update(question, id=id)
    checkpoint.questions[id] = question


def wait(state: State, entry: e.Wait) -> list[Json]:
    checkpoint, events = state.checkpoint, []
    for question in checkpoint.open_questions:
        if question.is_for_people and not question.shown:
            question.shown = True
            role = _who_answers(question, entry.answered_by)
            _update(question, expires_at=_time(entry.expires_at), answered_by=role)
            question.default = entry.default if question.interrupt.kind == "interrupt" else None
    state.waiting_on = [it.id for it in checkpoint.unanswered] if entry.on is None else entry.on
    state.waiting = _must_go_on_waiting(state)
    if state.waiting:
        kind = "waiting" if checkpoint.unanswered else "paused"
        # This names its questions even if a stop has just overtaken them.
        events.append({"type": kind, **_open(state), "interrupts": checkpoint.unanswered})
    return events


def _who_answers(question: Question, by_default: Role) -> Role:
    asked = question.interrupt
    if asked.kind == "client_tool":
        return "owner"  # Its answer is a result, and approves nothing.
    if asked.kind != "budget":
        return by_default
    is_at_the_ceiling = spent_unit(asked.reason.get("ceiling", {}), asked.reason["spent"])
    return "operator" if is_at_the_ceiling or question.invocation == ALLOWANCE else "owner"


def answer(state: State, entry: e.Answer) -> list[Json]:
    """The first answer stands. One that comes second, in whole or in part, changes nothing."""
    questions = [state.checkpoint.questions.get(id) for id in entry.answers]
    if entry.id and not all(questions) and entry.id not in state.answer_ids:
        # A workflow task takes its signals before its activity results.
        state.early_answers[entry.id] = entry.wire()
    if not questions or not all(it and it.answer is None for it in questions):
        return []
    if entry.id:
        state.answer_ids = [*state.answer_ids, entry.id][-_REMEMBERED:]
    told, events = {}, []
    for id, sent in entry.answers.items():
        question = state.checkpoint.questions[id]
        value, question.shared_state = split_shared_state(sent)
        _take(state, question, value)
        events += _share(state.checkpoint, question.shared_state)
        if question.is_for_people:
            told[id] = as_shown(value)
    state.waiting = state.waiting and _must_go_on_waiting(state)
    if told:
        events.append({"type": "answered", "input": told, "by": entry.by, **_open(state)})
    return events


def _share(checkpoint: Checkpoint, shared: Json | None) -> list[Json]:
    """It goes into the agent's record at once, so no move can lose it or apply it twice."""
    if shared is None or checkpoint.multi_agent or ROOT not in checkpoint.agents:
        return []
    checkpoint.agents[ROOT].values[f"state.{SHARED}"] = shared
    return [{"type": "state", "state": shared}]


def asks_to_stop(state: State) -> Question | None:
    """The question about the budget, if its answer was to stop."""
    asked = (state.checkpoint.question(key) for key in QUESTIONS)
    return next((it for it in asked if it and it.answer == STOP), None)


def expired(state: State, now: float) -> list[Question]:
    open = state.checkpoint.open_questions
    return [it for it in open if it.expires_at is not None and it.expires_at <= now]


def unsent_answers(state: State, sent: list[str] | None) -> Json:
    """The next one for the attempt that is under way. A single one can fill a payload."""
    questions = [] if sent is None else state.checkpoint.questions.items()
    unsent = [
        (id, it)
        for id, it in questions
        if it.answer is not None and it.interrupt.kind != "timer" and id not in (sent or ())
    ]
    return {id: None if _is_only_in_history(it) else it.answer_as_sent for id, it in unsent[:1]}


def _is_only_in_history(question: Question) -> bool:
    """A client tool's result can be larger than a payload, so the attempt has to read it there."""
    return question.interrupt.kind == "client_tool" and size_of(question.answer) > NOTE


def after_expiry(question: Question) -> e.Answer | e.TakeStop:
    """A question that nobody answered in time gets its default. With none, the run stops."""
    if question.default is not None:
        return e.Answer(answers={question.interrupt.id: question.default})
    reason = f"Nobody answered the question {question.interrupt.id} in time."
    return e.TakeStop(cause="unanswered", reason=reason, mode="after_step")


def reopen_for_a_resume(checkpoint: Checkpoint) -> None:
    """A new run has its own budget, activities and time to answer. A timer keeps its time."""
    earlier, checkpoint.questions = checkpoint.questions, {}
    for id, question in earlier.items():
        if question.invocation in QUESTIONS:
            continue
        if question.is_for_people:
            question.shown = False
            _update(question, expires_at=None)
        else:
            # The new run counts its own pauses from one.
            _update(question, id=(id := f"{id}r"))
        if question.activity and question.answer is None:
            question.answer = CUT_SHORT
        checkpoint.questions[id] = question


def _take(state: State, question: Question, value: Any) -> None:
    question.answer = value
    if question.invocation not in (BUDGET, SHARE):
        return
    if value == WRAP_UP:
        state.wrapped_up = state.wrapped_up or []
    elif isinstance(value, dict) and "budgets" in value:
        raised = {it["id"]: SharedBudget.model_validate(it) for it in value["budgets"]}
        state.budgets = [raised.get(it.id, it) for it in state.budgets]
    elif isinstance(value, dict) and question.invocation == SHARE:
        state.share = value
    elif isinstance(value, dict):
        state.granted |= {unit: state.granted.get(unit, 0) + it for unit, it in value.items()}


def _must_go_on_waiting(state: State) -> bool:
    if state.kept and state.kept.id == state.woken:
        return False
    questions = [state.checkpoint.questions.get(id) for id in state.waiting_on]
    if any(not it or (it.answer is not None and not it.is_for_people) for it in questions):
        return False
    of_people = [it.answer for it in questions if it and it.is_for_people]
    return any(it is None for it in of_people) if of_people else bool(questions)


def _open(state: State) -> Json:
    return {"interrupts": readings.shown_questions(state), "pauses": readings.pauses(state)}


def _next_id(checkpoint: Checkpoint) -> str:
    checkpoint.asked += 1
    return f"q{checkpoint.asked}"


def _update(question: Question, **changes: Any) -> None:
    question.interrupt = question.interrupt.model_copy(update=changes)


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
