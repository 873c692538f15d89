"""Read-only answers about a run's state."""

from datetime import UTC, datetime

from strands_belay.contract import owners, stores
from strands_belay.contract.errors import ConflictError
from strands_belay.contract.journal.messages import asked_calls, text_of
from strands_belay.contract.journal.state import ROOT, UNSTORED, State
from strands_belay.contract.views.models import (
    AskedCall,
    Interrupt,
    Pause,
    Progress,
    RunResult,
    ToolCall,
)

TAIL = 2000


def result(state: State) -> RunResult:
    assert state.ending
    answer = state.checkpoint.answer
    return RunResult(
        id=state.id,
        status=state.ending,
        text=(
            text_of(answer.message)
            if answer and state.ending == "completed"
            else state.checkpoint.transcript.text
        ),
        output=answer.output if answer else None,
        stop_reason=answer.stop_reason if answer else None,
        stop=state.stop,
        error=state.failure.message if state.failure else None,
        error_type=state.failure.type if state.failure else None,
        error_stack=state.failure.stack if state.failure else None,
        steps=state.steps,
        usage=state.usage,
        unknown_calls=state.unknown,
        not_restored=state.not_restored,
        unread_steers=list(state.steers.values()),
        steered_into=state.steered_into,
        wrapped_up=state.wrapped_up is not None,
        files=state.files,
    )


def progress(state: State) -> Progress:
    return Progress(
        id=state.id,
        agent=state.agent,
        status=state.status,
        conversation=state.conversation,
        owner=state.owner,
        labels=state.labels,
        version=state.version,
        steps=state.steps,
        attempt=state.attempt,
        text=(result(state).text if state.ending else state.checkpoint.transcript.text)[-TAIL:],
        tools=_running_tools(state),
        usage=state.usage,
        interrupts=shown_questions(state),
        pauses=[*pauses(state), *([] if state.ending else state.model_waits.values())],
        children=list(state.children.values()),
        files=state.files,
        stop=state.stop,
        error=state.failure.message if state.failure else None,
        started_at=_time(state.started_at),
        updated_at=_time(state.updated_at),
        deadline=_time(state.deadline) if state.deadline else None,
    )


def shown_questions(state: State) -> list[Interrupt]:
    """The questions that people can answer now."""
    open = [] if state.stop or state.ending else state.checkpoint.open_questions
    return [it.interrupt for it in open if it.shown]


def call_of(state: State, question: Interrupt) -> AskedCall | None:
    """The tool call that a question is about, with its input."""
    said = state.checkpoint.record_of(question.source).messages
    return next((call for call in asked_calls(said) if call.key == question.call), None)


def pauses(state: State) -> list[Pause]:
    open = [] if state.ending else state.checkpoint.open_questions
    asked = [it.interrupt for it in open if it.shown or not it.is_for_people]
    return [
        Pause(id=it.id, kind=it.kind, name=it.name, source=it.source, until=it.expires_at)
        for it in asked
    ]


def open_activities(state: State) -> list[str]:
    """The paths of the tools whose activities are not known to have ended."""
    asked = (it.interrupt for it in state.checkpoint.open_questions if it.activity)
    return [f"{it.source}/{it.name}" if it.source else it.name for it in asked]


def owes_a_reply(state: State) -> bool:
    """A steer came in while the agent gave its answer, so the run is not over yet."""
    return bool(state.checkpoint.answer and state.steers and not state.checkpoint.multi_agent)


def is_answered(state: State) -> bool:
    """Nothing is left for another attempt to do."""
    records = map(state.checkpoint.agents.get, (ROOT, stores.SOURCE))
    is_unstored = any(record and UNSTORED in record.values for record in records)
    return bool(state.checkpoint.answer) and not owes_a_reply(state) and not is_unstored


def has_had_input(state: State) -> bool:
    """Whether anyone may have steered the run or answered it."""
    return bool(state.steer_ids or state.checkpoint.asked)


def check_resumable(state: State, *, has_prompt: bool) -> None:
    run = f"The run {owners.unqualified(state.id)!r}"
    if not state.ending:
        raise ConflictError(f"{run} is still {state.status}. Stop it, or wait for its end.")
    if state.ending == "completed" and not has_prompt:
        raise ConflictError(f"{run} has completed. Give a prompt to follow it up.")
    if not state.loaded or not (state.checkpoint.prompt or state.checkpoint.agents):
        raise ConflictError(f"{run} ended before it had any work to carry on. Start a new one.")


def is_worth_keeping(state: State) -> bool:
    """Whether a turn's work belongs in its conversation. A prompt that was refused does not."""
    refused = state.ending == "failed" and state.checkpoint.prompt is not None and not state.steps
    return state.loaded and not refused


def protects_a_call(state: State) -> bool:
    """A call is running that a stop must let finish."""
    return any(c.protected and c.tool.status == "running" for c in state.checkpoint.calls.values())


def _running_tools(state: State) -> list[ToolCall]:
    """A call that a crash cut short keeps its status until somebody has said what became of it."""
    checkpoint = state.checkpoint
    return [
        call.tool
        for key, call in ({} if state.ending else checkpoint.calls).items()
        if call.tool.status == "running" and not checkpoint.question(f"{key}/outcome")
    ]


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def details(state: State) -> str:
    """Markdown for Temporal's UI."""
    running = [tool.path for tool in _running_tools(state)]
    lines = [f"{_code(state.agent)} is **{state.status}** after step {state.steps}"]
    if running:
        lines.append("Running: " + ", ".join(map(_code, running[:20])))
    if state.checkpoint.questions:
        lines += _waits(state)
    lines.append(f"Attempt {state.attempt}, {state.usage.total_tokens} tokens")
    return "\n\n".join(lines)


def _waits(state: State) -> list[str]:
    asked = {it.id: f"{it.id} {_code(it.name)}" for it in shown_questions(state)}
    others = [
        f"{it.kind} {_code(it.name)}"
        + (f" until {it.until:%Y-%m-%d %H:%M:%S} UTC" if it.until else "")
        for it in pauses(state)
        if it.id not in asked
    ]
    groups = {"Questions": list(asked.values()), "Waits for": others}
    return [f"{title}: {', '.join(items[:20])}" for title, items in groups.items() if items]


def _code(name: str) -> str:
    return "`" + " ".join(name.replace("`", "'").split()) + "`"
