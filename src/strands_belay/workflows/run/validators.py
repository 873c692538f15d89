"""The updates and signals by which the activity and people write to an agent run."""

from contextlib import suppress
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from strands_belay.contract import fold, names, sizes
from strands_belay.contract.entries import Answer, Batch, Steer, parse_entry
from strands_belay.contract.errors import BelayError, ConflictError, InvalidRequestError
from strands_belay.contract.protocol import FENCED, STOPPING, PollReply, PollRequest
from strands_belay.contract.wire import Json, size_of
from strands_belay.payloads import in_order
from strands_belay.workflows.core import RunCore

_STEER_PATIENCE_SECONDS = 1


class Handlers(RunCore):
    """A validator's refusal leaves no trace in history, and what it accepts is the journal."""

    _claimed = False
    """An activity holds `state.claim`."""
    _heard: list[str] | None = None
    """The steers that it knows of. None until it first listens."""
    _closing = False
    _writes = 0
    _stopped_at: float | None = None

    @workflow.update(name=names.COMMIT)
    def _on_commit(self, batch: Any) -> Json:
        self._writes += 1
        self._apply(parse_entry(batch))
        return PollReply(stop=self._state.stop_mode).wire()

    @_on_commit.validator
    def _check_commit(self, batch: Any) -> None:
        entry, state = Batch.model_validate(batch), self._state
        fold.check_format(entry.v)
        if not self._claimed or (entry.claim, entry.seq) != (state.claim, state.seq):
            raise ApplicationError("Another attempt has the run.", type=FENCED)
        if entry.clears and (state.stop or workflow.cancellation_reason() is not None):
            raise ApplicationError("The run is stopping.", type=STOPPING)

    @workflow.update(name=names.WAIT)
    async def _on_wait(self, input: Any) -> Any:
        listen, state = PollRequest.model_validate(input), self._state
        self._writes += 1
        self._heard = listen.steers
        await workflow.wait_condition(
            lambda: (
                not self._holds(listen.claim)
                or state.stop_mode != listen.stop
                or any(id not in listen.steers for id in state.steers)
            )
        )
        if not self._holds(listen.claim):
            return PollReply(fenced=True).wire()
        stopped_at = state.updated_at if state.stop else None
        return in_order(
            PollReply(stop=state.stop_mode, stopped_at=stopped_at, steers=state.steers).wire()
        )

    @_on_wait.validator
    def _check_wait(self, input: Any) -> None:
        if not self._holds(PollRequest.model_validate(input).claim):
            raise ApplicationError("Another attempt has the run.", type=FENCED)

    def _holds(self, claim: int) -> bool:
        return self._claimed and claim == self._state.claim

    @workflow.signal(name=names.PART)
    def _on_part(self, part: Any) -> None:
        self._apply(parse_entry(part))

    @workflow.update(name=names.RESPOND, description='Answer questions: {"q1": "yes"}.')
    def _on_respond(self, *args: Any) -> Json:
        self._writes += 1
        self._apply(Answer(answers=args[0]))
        return {"unanswered": [question.id for question in self._state.checkpoint.unanswered]}

    @_on_respond.validator
    def _check_respond(self, *args: Any) -> None:
        state, answers = self._state, args[0] if len(args) == 1 else None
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

    @workflow.update(name=names.STEER, description="Give the next model call a line of text.")
    async def _on_steer(self, *args: Any) -> None:
        update = workflow.current_update_info()
        assert update
        self._writes += 1
        self._apply(Steer(id=update.id, text=args[0]))

        def known() -> bool:
            unread = update.id in self._state.steers
            return not (self._claimed and unread) or update.id in (self._heard or [])

        # The sender may set off the next model call the moment this returns.
        if not known():
            with suppress(TimeoutError):
                await workflow.wait_condition(known, timeout=_STEER_PATIENCE_SECONDS)

    @_on_steer.validator
    def _check_steer(self, *args: Any) -> None:
        state, text = self._state, args[0] if len(args) == 1 else None
        if not isinstance(text, str) or not text.strip():
            _refuse(InvalidRequestError("A steer must be text, and not empty."))
        if (
            self._closing
            or state.stop
            or (state.checkpoint.multi_agent and state.checkpoint.answer)
        ):
            _refuse(ConflictError("Too late to steer: the run is ending. Resume it with a prompt."))
        _check_size([text, *state.steers.values()], "The text of the unread steers")


def _check_size(value: Any, what: str) -> None:
    try:
        sizes.check_note(size_of(value), what)
    except BelayError as error:
        _refuse(error)


def _refuse(error: BelayError) -> NoReturn:
    raise ApplicationError(str(error), type=type(error).__name__)
