"""Reads where a run's time went, and what its model was told for one step."""

from typing import Any

from strands_belay.contract.errors import NotFoundError
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal import fold, told
from strands_belay.contract.journal.state import State
from strands_belay.contract.views.models import AttemptInfo, ModelInput, Span, Timeline
from strands_belay.history.events import as_json
from strands_belay.history.runs import RunReader
from strands_belay.history.source import Source
from strands_belay.history.walking import Requests, Walker, segments_of

_OF_A_TOOL = {"source", "name", "key"}


async def timeline(source: Source) -> Timeline:
    spans = _Spans()
    await spans.walk(source, await segments_of(source), whole=False)
    return Timeline(attempts=spans.attempts, spans=spans.spans)


async def model_input(source: Source, step: int, *, in_full: bool = True) -> ModelInput:
    """Without `in_full`, it leaves out what the app wrote: all but the agent's own messages."""
    reader, found = RunReader(source.client, source.workflow_id), _OneStep(step, in_full)
    for run_id in reversed(await segments_of(source)):
        if (await reader.opening(run_id)).state.steps < step:
            await found.walk(source, [run_id], whole=True)
            break
    if found.input is None:
        raise NotFoundError(f"The run has no step {step}.")
    return found.input


def note_attempt(
    attempts: list[AttemptInfo], entry: e.AttemptStarted, state: State, walker: Walker
) -> None:
    """An attempt that was kept alive through a pause or a rollover is still the same one."""
    if not (entry.kept_alive and attempts):
        fields: Any = {"worker": entry.worker or None, "version": entry.version}
        attempts.append(AttemptInfo(attempt=state.attempt, started_at=walker.time, **fields))


def describe_failure(entry: e.FailedTry) -> str | None:
    return entry.error and f"{entry.error.rpartition(':')[2]}: {entry.message}".rstrip(": ")


class _Spans(Walker):
    def __init__(self) -> None:
        self.attempts: list[AttemptInfo] = []
        self.spans: list[Span] = []
        self._requests = Requests()

    def before(self, entry: e.Entry, state: State) -> None:
        if isinstance(entry, e.Told):
            self._requests.take(entry.model_copy(update={"messages": None}), state)
        elif isinstance(entry, e.AttemptStarted):
            note_attempt(self.attempts, entry, state, self)
        elif (at := getattr(entry, "at", None)) and (fields := self._fields(entry, state)):
            self.spans.append(Span(attempt=state.attempt, **fields, **fold.times(at)))

    def _fields(self, entry: e.Entry, state: State) -> dict[str, Any] | None:
        match entry:
            case e.Step():
                return self._model(entry.source, "success", entry.usage, step=state.steps + 1)
            case e.Discard():
                return self._model(entry.source, "discarded", entry.usage)
            case e.FailedTry():
                status = "error" if entry.error else "stopped"
                return self._model(entry.source, status, None, error=describe_failure(entry))
            case e.Summary():
                return {"kind": "model", "source": entry.source, "status": "success"}
            case e.Result() | e.CallInterrupted():
                return _tool(state, entry.key, entry.status)
            case e.CutShort():
                return _tool(state, entry.key, "unknown")
            case e.Withdraw():
                return _tool(state, entry.key, "error" if entry.had_failed else "discarded")
        return None

    def _model(self, source: str, status: str, usage: Any, **more: Any) -> dict[str, Any]:
        name = (self._requests.parts(source) or {}).get("model", {}).get("id")
        fields = {"kind": "model", "source": source, "name": name, "status": status}
        return {**fields, "usage": usage, **more}


def _tool(state: State, key: str, status: str) -> dict[str, Any] | None:
    if (call := state.checkpoint.calls.get(key)) is None:
        return None
    return {"kind": "tool", "status": status, **call.tool.model_dump(include=_OF_A_TOOL)}


class _OneStep(Walker):
    def __init__(self, step: int, in_full: bool) -> None:
        self.input: ModelInput | None = None
        self._step, self._in_full, self._requests = step, in_full, Requests()

    def before(self, entry: e.Entry, state: State) -> None:
        if self._in_full or not isinstance(entry, e.Told):
            self._requests.take(entry, state)
        if isinstance(entry, e.Step | e.FailedTry | e.Discard):
            sent = self._requests.end(entry, state)
            if isinstance(entry, e.Step) and state.steps + 1 == self._step:
                parts = self._requests.parts(entry.source)
                self.is_done, self.input = (
                    True,
                    ModelInput(
                        step=self._step,
                        source=entry.source,
                        messages=as_json([told.bare(it) for it in sent]),
                        **({} if parts is None else {"tools": [], **parts}),
                    ),
                )
