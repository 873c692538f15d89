"""A run's side of taking a turn in a conversation."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from strands_belay.contract import names
from strands_belay.contract.entries import End
from strands_belay.contract.errors import ConflictError
from strands_belay.contract.protocol import Forward, Join, Turn
from strands_belay.contract.request import IfBusy, Request, as_text
from strands_belay.contract.state import Failure
from strands_belay.workflows.core import RunCore

_SHORT = timedelta(seconds=10)


class Turns(RunCore):
    _turn: Turn | None = None

    @workflow.signal(name=names.TURN)
    def _on_turn(self, input: Any) -> None:
        turn = Turn.model_validate(input)
        if turn.verdict != "queued":
            self._turn = turn

    async def _take_turn(self, request: Request) -> End | None:
        """Wait for the turn. Returns the run's ending if it is not to have one."""
        turn = await self._ask(request.if_busy)
        if turn and turn.verdict == "steer" and turn.current:
            if await self._forward(turn.current):
                return End(status="completed", steered_into=turn.current)
            self._turn = None
            turn = await self._ask("queue")
        if turn is None:
            return End(status="stopped")
        if turn.verdict == "go":
            return None
        why = "is closed" if turn.verdict == "closed" else f"is busy with the run {turn.current!r}"
        message = f"The conversation {request.conversation!r} {why}."
        return End(status="failed", failure=Failure(type=ConflictError.__name__, message=message))

    async def _ask(self, if_busy: IfBusy) -> Turn | None:
        state = self._state
        assert state.conversation
        if self._turn is None:
            # A Belay client has asked already, to fix the order. The Temporal CLI cannot.
            join = Join(conversation=state.conversation, run=state.id, if_busy=if_busy)
            if not await workflow.execute_activity(
                names.JOIN_ACTIVITY, join.wire(), start_to_close_timeout=_SHORT
            ):
                return self._turn or Turn(verdict="closed")
        # A superseded run still takes its turn, so that its message is in the conversation.
        await workflow.wait_condition(
            lambda: bool(self._turn or (state.stop and state.stop.cause != "superseded"))
        )
        return self._turn

    async def _forward(self, current: str) -> bool:
        text = as_text(self._state.checkpoint.prompt)
        if text is None:
            return False
        forward = Forward(run=current, id=f"run:{self._state.id}", text=text)
        return bool(
            await workflow.execute_activity(
                names.FORWARD_ACTIVITY, forward.wire(), start_to_close_timeout=_SHORT
            )
        )

    async def _leave_conversation(self) -> None:
        if conversation := self._state.conversation:
            id = names.conversation_workflow_id(workflow.info().task_queue, conversation)
            with suppress(FailureError):
                await workflow.get_external_workflow_handle(id).signal(names.LEAVE, self._state.id)
