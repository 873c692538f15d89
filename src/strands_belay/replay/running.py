"""Replays a run: it plays the workflow's part for the engine's own attempts, and reports.

A turn or a resume begins from what that run began with, and an agent with a session gets the
recorded messages. A graph's node that is no Strands agent gives its recorded result, with its input
not compared, unless `--run-tool` names its id. Hooks that fired twice because of a crash fire once.

Where hooks had changed a reply or a result, they run on the changed one, and the recorded one is
used. In a live replay, a question gets a recorded answer only if its reason is the same.
"""

import asyncio
import dataclasses
import os
from collections.abc import Collection
from typing import Any

from temporalio.testing import ActivityEnvironment

from strands_belay.app.spec import AgentSpec, ProgramSpec
from strands_belay.contract.errors import InvalidRequestError, NotFoundError
from strands_belay.contract.journal import fold, messages
from strands_belay.contract.journal.entries import AttemptStarted, Claim, Steer
from strands_belay.contract.journal.state import FORMAT, Checkpoint, Failure, State
from strands_belay.contract.views import lines as show
from strands_belay.contract.views import run_file as f
from strands_belay.contract.wire import decode
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.attempt.journal import Journal
from strands_belay.engine.attempt.lifecycle import ExitReason
from strands_belay.engine.runner.driver import Driver
from strands_belay.engine.runner.registration import register
from strands_belay.engine.runner.shutdown import shut_down
from strands_belay.history.exporting import read_run_file
from strands_belay.plugin import BelayPlugin
from strands_belay.replay.findings import Findings
from strands_belay.replay.offline import NoClient, NoWorkflow, StoresInMemory
from strands_belay.replay.recording import Recorded, Recording
from strands_belay.replay.report import ReplayReport
from strands_belay.replay.stand_in import StandIn

_HEARTBEAT_SECONDS = 3600.0
_LOOK_AGAIN_SECONDS = 0.02
_OLD_FORMAT = (
    "The run is in format {}, which did not record the model, the system prompt, the tools "
    "offered, what middleware added to the messages, failed tries or summaries. Only messages, "
    "calls, questions and the answer were compared."
)
_EXCUSED = "Some texts differ only in the time or in a new UUID, which is no difference."


async def replay(
    file: str | os.PathLike[str] | f.RunFile,
    app: Any,
    *,
    live: bool = False,
    from_step: int | None = None,
    run_tools: Collection[str] = (),
) -> ReplayReport:
    """Run `app` against a file from `belay export`, and say where it differs from that run.

    Its factories, hooks and programs run. Its models and tools do not, and no server is needed.

    Args:
        app: A `BelayPlugin`, or whatever one takes as an agent or a program.
        live: Ask the real models, and give them the recorded results of tools.
        from_step: With `live`, the first step that a real model takes.
        run_tools: The names of tools and `once` functions that are really to run.
    """
    run = file if isinstance(file, f.RunFile) else await asyncio.to_thread(read_run_file, file)
    if isinstance(run_tools, str):
        raise InvalidRequestError("Give run_tools as a list of names, not as one string.")
    if from_step is not None:
        if not live:
            raise InvalidRequestError("A step to start from is only for a live replay.")
        last = max((it.step or 0 for it in run.events if isinstance(it, f.ModelRequest)), default=0)
        if not 0 <= from_step <= last + 1:
            raise InvalidRequestError(f"No step {from_step}. The run took {last}.")
    report = ReplayReport(run=run.run.id)
    if not run.run.is_pipeline:
        live_from = (from_step or 0) if live else None
        one = _OneReplay(run, _spec_for(run, app), live_from, set(run_tools))
        client: Any = NoClient()
        # The engine, and tools, may ask Temporal's SDK about the activity that they are in.
        report = await asyncio.create_task(ActivityEnvironment(client).run(one.run))
    if not isinstance(app, BelayPlugin) and not run.run.is_pipeline:
        return report  # Its background runs are other agents'.
    children = [await replay(it, app, live=live, run_tools=run_tools) for it in run.children]
    of_children = [
        it.model_copy(update={"summary": f"{it.summary} (in the run {child.run!r})"})
        for child in children
        for it in child.differences
    ]
    notes = ["A pipeline's own code is not replayed, only each run that it started."]
    notes = notes if run.run.is_pipeline else []
    notes += [note for it in (report, *children) for note in it.notes]
    return report.model_copy(
        update={
            "children": children,
            "differences": [*report.differences, *of_children],
            "steps": report.steps + sum(it.steps for it in children),
            "tools_run": [name for it in (report, *children) for name in it.tools_run],
            "notes": list(dict.fromkeys(notes)),
        }
    )


def _spec_for(file: f.RunFile, app: Any) -> AgentSpec:
    name = file.run.agent
    if not isinstance(app, BelayPlugin):
        # This also installs Belay's wrappers, without which the real tools would run.
        is_program = file.run.is_program or isinstance(app, ProgramSpec)
        return (register({}, {name: app}) if is_program else register({name: app}, {}))[name]
    if name not in app._specs:
        raise NotFoundError(
            f"The run is of the agent {name!r}. The app has: {', '.join(app._specs)}."
        )
    return app._specs[name]


class _OneReplay:
    def __init__(
        self, file: f.RunFile, spec: AgentSpec, live_from: int | None, run_tools: set[str]
    ) -> None:
        self._file, self._recording, self._run_tools = file, Recording(file), run_tools
        self._findings = Findings(self._recording)
        self._stand_in = StandIn(self._findings, live_from, run_tools)
        # Recorded replies cost nothing, and the recording shows where a budget ended the run.
        limits = None if live_from is None else spec.limits
        self._spec = dataclasses.replace(
            spec, limits=limits, answer_timeout=None, default_answer=None
        )
        self._bundles: dict[str, bytes] = {}

    async def run(self) -> ReplayReport:
        state, claim = self._first_state(), Claim(claim=1)
        while True:
            fold.apply(state, claim)
            taken = self._recording.taken
            attempt = await self._attempt(state)
            exit, failure = attempt.lifecycle.exit, attempt.lifecycle.failure
            with attempt.lock:
                state = attempt.state.model_copy(deep=True)
            is_retried = exit is ExitReason.TRANSIENT_ERROR and self._recording.taken > taken
            if not (is_retried or (exit is ExitReason.DONE and self._take_late_steers(state))):
                return self._report(state, None if exit is ExitReason.FENCED else failure)
            claim = Claim(claim=state.claim + 1, after=failure)

    def _first_state(self) -> State:
        run = self._file.run
        checkpoint = (self._file.earlier or Checkpoint()).model_copy(deep=True)
        checkpoint.prompt, checkpoint.calls = self._file.prompt, {}
        names = ("id", "agent", "owner", "conversation", "context", "client_tools", "shared_state")
        fields: Any = {name: getattr(run, name) for name in names}
        return State(format=FORMAT, checkpoint=checkpoint, is_fork=True, **fields)

    async def _attempt(self, state: State) -> Attempt:
        workflow: Any = NoWorkflow()
        journal = Journal(workflow, state, 0, self._spec.text_interval)
        self._findings.attempt = attempt = Attempt(
            journal, self._spec, _HEARTBEAT_SECONDS, "replay"
        )
        attempt.replay = self._stand_in

        def on_write(reply: object) -> None:
            journal.writes = 0  # The journal writes ever less often as a history fills.
            self._stand_in.answer_questions()

        journal.add(AttemptStarted(format=FORMAT))
        writing = asyncio.create_task(journal.write(on_write))
        driver = Driver(attempt, StoresInMemory(attempt, self._bundles))
        try:
            while not await attempt.until(lambda: attempt.lifecycle.exit, _LOOK_AGAIN_SECONDS):
                if writing.done():
                    writing.result()
                if self._stand_in.unanswered:
                    await self._recording.until(
                        lambda: attempt.lifecycle.exit or self._recording.is_used_up()
                    )
                    self._findings.end_at_the_end()
        finally:
            if attempt.lifecycle.exit is None:  # The caller has cancelled the replay.
                attempt.request_exit(ExitReason.FENCED, urgent=True)
            await shut_down(attempt, driver)
            writing.cancel()
        return attempt

    def _take_late_steers(self, state: State) -> bool:
        """Those that came while the agent gave its answer. They are the next prompt."""
        events, steers = self._recording.events, list[Recorded]()
        for it in self._recording.unused(f.TakenSteer, (None, "")):
            if it.event.after_the_answer and (not steers or events[it.place - 1] is steers[-1]):
                steers.append(it)
        for it in steers:
            self._recording.give(it)
            fold.apply(state, Steer(id=f"replay-{it.place}", text=it.event.text))
        return bool(steers)

    def _report(self, state: State, failure: Failure | None) -> ReplayReport:
        findings, models, run = self._findings, self._stand_in.models, self._file.run
        answer, recorded = state.checkpoint.answer, self._file.result or f.RecordedResult()
        text = messages.text_of(answer.message) if answer else ""
        was_cut_short = run.status not in ("completed", "failed") and not findings.is_live
        if failure and was_cut_short and findings.recording.taken and self._recording.is_used_up():
            # The run never got this far, so the code that it had may have failed here too.
            findings.is_at_the_end = True
            findings.note(f"Past the end of the recording, the run fails: {failure.message}")
        elif failure and (run.status != "failed" or failure.type != recorded.error_type):
            findings.end_with(
                "error", "", f"The run fails now: {failure.message}", failure.stack or ""
            )
        elif state.stop:
            findings.end_with("error", "", f"The run stops now: {state.stop.reason}")
        self._report_what_is_left_over()
        if answer and run.status == "failed":
            diff = show.diff([recorded.error or ""], show.lines_of_text(text))
            findings.differs("result", "", "The run had failed, and now gives an answer.", diff)
        elif answer and run.status == "completed":
            same = findings.comparer.is_same
            if not same(recorded.output, answer.output):
                diff = show.diff(
                    *map(show.lines_of_value, (decode(recorded.output), decode(answer.output)))
                )
                findings.differs("result", "", "The output differs.", diff)
            elif not same(recorded.text, text):
                diff = show.diff(*map(show.lines_of_text, (recorded.text, text)))
                findings.differs("result", "", "The answer differs.", diff)
        return ReplayReport(
            run=run.id,
            differences=findings.differences,
            notes=[*self._notes(), *findings.notes],
            steps=models.steps,
            text=text,
            output=answer.output if answer else None,
            live_steps=models.live_steps,
            live_usage=models.live_usage,
            tools_run=self._stand_in.calls.tools_run,
        )

    def _report_what_is_left_over(self) -> None:
        findings, left = self._findings, self._recording.left_over()
        if findings.is_live:
            left = [it for it in left if isinstance(it.event, f.ToolRun | f.FunctionRun)]
        # A step that is not taken explains the calls after it.
        for it in left:
            event = it.event
            if isinstance(event, f.ModelRequest):
                findings.differs("step", event.source, "This step is no longer taken.", at=it)
                return
            if isinstance(event, f.AnsweredQuestion):
                summary = f"The question {event.name!r} is no longer asked."
                findings.differs("question", event.source, summary, at=it)
            else:
                input = event.input if isinstance(event, f.ToolRun) else event.asked.get("shown")
                summary, diff = (
                    f"The call of {event.name!r} is no longer made.",
                    show.diff(show.lines_of_value(decode(input)), []),
                )
                findings.differs("call", event.source, summary, diff, at=it)

    def _notes(self) -> list[str]:
        run, findings, notes = self._file.run, self._findings, []
        if run.stored_format < 3:
            notes.append(_OLD_FORMAT.format(run.stored_format))
        if run.lacks_its_start:
            notes.append(
                "The run's first steps had left Temporal's retention, so they are not replayed."
            )
        if findings.is_at_the_end and not findings.is_cut_short:
            notes.append(
                f"The recording ends here, where the run was {run.status.replace('_', ' ')}."
            )
        skipped = [
            it
            for it in self._recording.every(f.ModelRequest)
            if not self._recording.is_reachable(it)
        ]
        if skipped and not (findings.differences or findings.is_at_the_end):
            sources = ", ".join(dict.fromkeys(repr(it.event.source) for it in skipped[:50]))
            notes.append(f"Agents inside tools that were not run are not compared: {sources}.")
        if findings.comparer.has_excused:
            notes.append(_EXCUSED)
        was_run = {
            name for it in self._stand_in.calls.tools_run for name in (it, it.rpartition("/")[2])
        }
        if unused := sorted(self._run_tools - was_run):
            notes.append(f"Named to be run, and never called: {', '.join(unused)}.")
        return notes
