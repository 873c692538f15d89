"""One invocation of one agent: how it is restored, recorded and finished."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext, suppress
from typing import Any, NoReturn

from strands import Agent
from strands.agent import AgentResult
from strands.agent.conversation_manager import NullConversationManager
from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent, BeforeModelCallEvent
from strands.interrupt import Interrupt

from strands_belay.contract.errors import TooLargeError
from strands_belay.contract.journal import messages
from strands_belay.contract.journal.entries import (
    Enter,
    Entry,
    Exit,
    NotRestored,
    Rewrite,
    Text,
)
from strands_belay.contract.journal.state import ROOT, SHARED, Question
from strands_belay.contract.journal.values import Values
from strands_belay.contract.requests.request import as_messages
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.attempt import ActiveCall
from strands_belay.engine.attempt.lifecycle import Attachment, Standing
from strands_belay.engine.internals import agent_internals, background_tasks, interrupts
from strands_belay.engine.internals.hooks import fire, fire_all
from strands_belay.engine.state import metrics, overrides
from strands_belay.engine.state.background_tasks import BackgroundTasks
from strands_belay.engine.state.forwarding import own
from strands_belay.engine.state.held import variables
from strands_belay.engine.state.hook_log import fire_once
from strands_belay.engine.state.progress import InvocationProgress
from strands_belay.engine.steps import questions, results, swarms
from strands_belay.engine.steps.invocation import Invocation
from strands_belay.engine.steps.model_call import ModelCall, ModelEvent, ModelPhase
from strands_belay.engine.steps.scope import Scope, current_scope, within
from strands_belay.engine.steps.tool_call import ActiveToolCall, CallKind
from strands_belay.engine.steps.tool_task import cancel_from_any_thread

_CONTINUE = "Your last reply reached its limit on length. Continue from where it was cut off."
_BEFORE_A_REPLY = BeforeModelCallEvent.__name__
_TAKES_RESULTS = ("end_turn", "stop_sequence")
"""After these, Strands' last hooks give the model the results of the tasks that have ended."""


class AgentInvocation(Invocation):
    def __init__(self, agent: Agent, outer: Scope) -> None:
        super().__init__(outer, source := outer.tree.sources[id(agent)])
        self.agent = agent
        self.first_key = outer.first_keys.pop(source, self.key)
        """Its key, or if it brings answers to a node, that of the invocation which it continues."""
        self.scope = Scope(self.tree, self.key, source, self, recorded=False)
        self.tasks = BackgroundTasks(agent)
        self.cut_short: dict[str, str] = {}
        """See `Values.cut_short`."""
        self.progress = InvocationProgress(agent)
        self.prompt: Any = None
        self.model_call: ModelCall | None = None
        self.unrecorded_steers: list[str] = []
        self.answered: list[str] = []
        """Strands' ids of the questions that a person answered just before this attempt."""
        self.replayed_reply: tuple[str, Json] | None = None
        """A recorded last reply that Strands had not acted on yet, with its stop reason."""
        self.moves_steers_into_results = False
        self._shown: tuple[Any, str] | None = None
        """The latest recorded reply, and the text that watchers have for it."""
        self._tokens_before_the_reply = 0
        self.session = self.tree.sessions.by_member.get(id(agent))

    async def run(
        self, invoke: Callable[[Any], Any], prompt: Any, options: Json
    ) -> AsyncIterator[Any]:
        """`invoke` is Strands' own `stream_async`, which is yet to be given its prompt."""
        known, earlier = self.known, self.tree.interrupted.pop(self.source, None)
        self.prompt = None if interrupts.ids_in(prompt) else prompt
        if known and self.outer.swarm:
            swarms.load_handoff(self.outer.swarm, known.handoff)
        if error := self.recorded_error:
            await self._restore_as_it_ended(stores_session=True)
            raise results.load_error(error)
        if known and known.stop_reason:
            is_interrupted = self.passes_on and known.stop_reason == "interrupt"
            await self._restore_as_it_ended(stores_session=not is_interrupted)
            model = options.get("structured_output_model")
            model = model or agent_internals.structured_output_model(self.agent)
            result: Any = results.agent_result(known, model)
            totals = Values(self.tree.trackers[self.source].record.values).metrics
            usage = dict(result.metrics.accumulated_usage) if known.result else {}
            metrics.load(result.metrics, totals, self.agent.messages)
            result.metrics.accumulated_usage.update(usage)  # A graph may have invoked it since.
            self._set_variables_again((known.result or {}).get("variables", {}))
            if self.returns_interrupts:
                self._restore_interrupts()
                result.interrupts = interrupts.unanswered(self.agent) or None
            elif is_interrupted:
                # If the record has got further than this, the next invocation restores the agent.
                self.progress.load(self.tree.trackers[self.source].record)
                interrupts.activate(self.agent)
                self.outer.first_keys[self.source] = self.first_key
            elif self.passes_on:
                interrupts.load(self.agent, None, None)
            # The nodes of a graph or a swarm share this, so later ones see what this one left.
            if result.state and (shared := options.get("invocation_state")) is not None:
                shared.setdefault("request_state", {}).update(result.state)
            yield {"result": result}
            return
        self.begin()
        before_the_prompt = self.agent.messages[-1:]
        try:
            if not self.may_start_a_step:
                await self.halt()
            if known:
                prompt = await self._restore(prompt)
            elif self.passes_on and interrupts.are_active(self.agent):
                prompt = await self._take_answers(prompt, earlier)
            elif self.session:
                await self.session.begin()
                before_the_prompt = self.agent.messages[-1:]
            shared = self.attempt.state.shared_state
            if shared is not None and self.key == ROOT and not known:
                self.notice_shared_state(shared)
            while True:
                has_asked = False
                async with aclosing(within(self.scope, invoke(prompt))) as events:
                    async for event in events:
                        if isinstance(result := event.get("result"), AgentResult):
                            await self._finish(result)
                            has_asked = self.asks_people and self._is_for_people(result)
                        if not has_asked:
                            yield event
                if not has_asked:
                    break
                prompt, self.answered = interrupts.responses(await self.answers(self.key)), []
        except Exception as error:
            is_waiting = self.prompt is not None and self.agent.messages[-1:] == before_the_prompt
            await self._on_error(error, has_begun=self.known is not None or not is_waiting)
            raise
        finally:
            self.end()

    @property
    def foreground(self) -> list[ActiveCall]:
        """The calls inside it, other than background tasks."""
        calls = list(self.children)
        return [
            it for it in calls if not (isinstance(it, ActiveToolCall) and it.is_in_the_background)
        ]

    @property
    def standing(self) -> Standing:
        goes_on = self.tasks.by_id and not (self.tasks.are_awaited or self.has_halted)
        return Standing.WORKING if goes_on and not self.foreground else super().standing

    def waiting(self) -> AbstractContextManager[None]:
        """Only a call of one agent, with no background task, is sure to do nothing else then."""
        is_a_call = isinstance(self.parent, Invocation) and self.parent.runs_beside_its_program
        return self.tree.shared.waiting() if is_a_call and not self.tasks.running else nullcontext()

    @property
    def is_moving(self) -> bool:
        return self.can_carry_on and self.attempt.lifecycle.is_moving

    async def unmanaged_if_moved(self, events: Any) -> AsyncIterator[Any]:
        """Strands manages the conversation as an invocation ends, and a move does not end one."""
        try:
            loop = self.progress.loop
            assert loop
            await self.tasks.start(loop)
            async with aclosing(events):
                if ending := self.progress.ending:
                    if self.progress.is_managed:
                        self._skip_management()
                    yield loop.stop_event(results.load_ending(ending, loop.output_model))
                    return
                async for event in events:
                    if result := agent_internals.result_in(event):
                        if self.progress.is_managed:
                            self._skip_management()
                        waits = result.stop_reason not in (*_TAKES_RESULTS, "interrupt")
                        if self.tasks.by_id and waits:
                            self._record_ending(result)
                    yield event
        except asyncio.CancelledError:
            if self.is_moving:
                self._skip_management()
            raise

    def _skip_management(self) -> None:
        overrides.begin(self.agent, "conversation_manager", NullConversationManager())

    def _record_ending(self, result: AgentResult) -> None:
        """The tasks can outlast this attempt, and the next must not go on with the turn."""
        is_cut_short = self.attempt.lifecycle.is_interrupted or self.is_cancelled
        if self.tasks.save() and not is_cut_short:
            self.progress.ending = results.save_ending(result)
            self.record()

    def restore_conversation_manager(self) -> None:
        overrides.end(self.agent, "conversation_manager")

    def record(self, *entries: Entry, with_usage: bool = False) -> None:
        """Add the agent's changes to the journal, and then `entries`."""
        call = self.model_call
        accepted = call if call and call.phase is ModelPhase.ACCEPTED else None
        # What Strands makes of a timeout around the agent must not be where it carries on from.
        changes = [] if self.is_cancelled else self._changes(with_usage)
        # The hooks before a model call fire again if that call is cut short.
        changes += self.settle_hooks(sparing=None if accepted else f"{self.key}/{_BEFORE_A_REPLY}")
        if accepted:
            if not (text := accepted.streamed_text) and (
                text := messages.text_of(accepted.message)
            ):
                changes.append(Text(source=self.source, text=text))
            changes.append(accepted.step())
            self._shown = (accepted.message, text)
        changes += self._rewritten_text()
        with self.attempt.lock:
            self.attempt.journal.add(*changes, *entries)
            if accepted:
                accepted.advance(ModelEvent.STEP_RECORDED)
        if accepted:
            self.attempt.step_recorded()

    def record_interrupts(self, slot: str, raised: Sequence[Interrupt], *entries: Entry) -> None:
        """If the run moves before the batch of tools has ended, they are raised again from this."""
        if not self.attempt.lifecycle.is_interrupted:
            interrupts.register(self.agent, raised)
            self.progress.raised[slot] = [interrupt.id for interrupt in raised]
            with suppress(TooLargeError):  # The record at the batch's end fails the run for it.
                self.record(*entries, *self.ask_early(slot, raised, of_one_call=True))

    def questions_for(self, interrupt_id: str) -> list[Question]:
        reply = [self.progress.reply] if self.progress.reply else []
        calls = {it.key: it.id for it in messages.asked_calls(reply)}
        calls |= {it.key: it.use["toolUseId"] for it in list(self.tasks.by_id.values())}
        inside = [f"{key}/" for key, id in calls.items() if interrupts.is_about(id, interrupt_id)]
        of_sub_agents = questions.on_their_way(self.attempt, *inside)
        found = [it for it in of_sub_agents if interrupt_id.endswith(it.held_as)]
        return found or super().questions_for(interrupt_id)

    async def begin_step(self) -> None:
        """The point between steps. An attempt that is finishing ends here, before any hook."""
        await self.wait_for_an_activity()
        if not self.may_start_a_step:
            await self.record_and_halt()

    async def wait_for_an_activity(self) -> None:
        """The record is brought up to date first, because the run may be restored from it."""
        attempt = self.attempt
        if attempt.attachment is not Attachment.ATTACHED and attempt.lifecycle.exit is None:
            self.record(with_usage=True)
            await attempt.wait_for_an_activity(self)

    async def record_and_halt(self) -> NoReturn:
        if not self.attempt.lifecycle.is_interrupted:
            self.record(with_usage=True)
        await self.halt()

    def interrupt(self) -> None:
        self.agent.cancel()

    def close_calls(self, *, nested_too: bool = True) -> None:
        """End the tool calls that Strands has left behind, unless a shutdown is doing that."""
        with self.attempt.lock:
            calls = list(self.children) if nested_too else self.foreground
            for call in [] if self.attempt.lifecycle.is_interrupted else calls:
                if isinstance(call, ActiveToolCall) and (
                    nested_too or call.kind is not CallKind.NESTED
                ):
                    call.cancel()
                    call.record_unfinished()

    def end(self) -> None:
        self.restore_conversation_manager()
        self.close_calls()
        if self.model_call:
            self.model_call.advance(ModelEvent.ABANDONED)
        for running in list(self.tasks.running):
            cancel_from_any_thread(running)
        super().end()

    def notice_shared_state(self, state: Json) -> None:
        if self.key == ROOT:
            self.agent.state.set(SHARED, decode(state))

    async def _restore_as_it_ended(self, *, stores_session: bool) -> None:
        # A graph or swarm may have just reset the agent, as it did the first time. The agent of a
        # program's own call has been restored a moment ago.
        if self.key == ROOT or self.source != self.outer.source or self.outer.swarm:
            self.tree.trackers[self.source].restore()
        for outer in self.enclosing:
            await outer.notice_restored(self)
        if stores_session and self.session and self.session.source == self.source:
            await self.session.begin()
            await self.store_session(self.session, at_the_end=True)

    async def _take_answers(self, prompt: Any, earlier: "AgentInvocation | None") -> Any:
        """Go on from the invocation that passed interrupts on. It is `earlier`, or was recorded."""
        # A question that is still here was answered by a hook above.
        self.withdraw_questions(f"{self.key.rpartition('#')[0]}#")
        if earlier:
            self.tasks, self.cut_short = earlier.tasks, earlier.cut_short
            self.progress.hooks_of_last_pass = earlier.progress.hooks_of_last_pass
        else:
            values = Values(self.tree.trackers[self.source].record.values)
            self.cut_short, self.answered = values.cut_short, interrupts.ids_in(prompt)
            self.tasks.load(values.tasks)
            interrupts.watch(self.agent)
            if self.session:
                await self.session.begin()
        return self.with_own_answers(prompt)

    async def _restore(self, prompt: Any) -> Any:
        """Put the agent back where it was, and return the prompt that makes it go on."""
        answers, tracker = await self.answers(self.key), self.tree.trackers[self.source]
        tracker.restore()
        for outer in self.enclosing:
            await outer.notice_restored(self)
        if self.session:
            await self.session.begin()
        self.progress.load(record := tracker.record)
        self.cut_short = Values(record.values).cut_short
        self.tasks.load(Values(record.values).tasks)
        said: list[Any] = self.agent.messages
        asked = interrupts.save(self.agent)
        if asked and asked["active"]:
            self.progress.resume_from_an_interrupt()
        if asked and asked["active"] and not (answers or self.asks_people):
            given = interrupts.responses_again(self.agent, interrupts.ids_in(prompt))
            self.answered = interrupts.ids_in(given) if self.passes_on else []
            return given
        if asked and asked["active"]:
            self.answered = [id for id in answers if id in asked["open"]]
            return interrupts.responses({id: answers[id] for id in self.answered})
        if self.progress.ending:
            return None
        if said and said[-1]["role"] == "assistant" and not messages.open_tool_uses(said):
            if record.stop_reason == "max_tokens":
                # Some providers refuse a request that ends with the model's own message.
                said.append(messages.text_message("user", _CONTINUE))
            else:
                reason = "end_turn" if record.stop_reason == "tool_use" else record.stop_reason
                self.replayed_reply = (reason, reply := said.pop())
                self._shown = (reply, messages.text_of(reply))
                self.progress.replay(reply)
        return None

    def _set_variables_again(self, changed: Json) -> None:
        """A swarm's nodes run in one task, as do async code and the agents that it awaits."""
        missing = variables.set_again(changed.get("stored", {}))
        is_awaited = self.source == self.outer.source and not agent_internals.is_in_a_sync_call()
        if is_awaited and (lost := [*missing, *changed.get("lost", ())]):
            self.attempt.journal.add(NotRestored(names=lost))

    def _restore_interrupts(self) -> None:
        """The app's code answers them in another call, which has none of this one's records."""
        for source in self.tree.sources.values():
            tracker = self.tree.trackers.get(source)
            is_inside = f"{source}/".startswith(f"{self.source}/")
            if tracker and is_inside and Values(tracker.record.values).is_of_an_agent_that_ran:
                tracker.restore()
                InvocationProgress(tracker.agent).load(tracker.record)

    def _is_for_people(self, result: AgentResult) -> bool:
        return result.stop_reason == "interrupt" and not self.returns_interrupts

    def _changes(self, with_usage: bool) -> list[Entry]:
        tracker = self.tree.trackers[self.source]
        progress, open_reply = self.progress.save(
            tracker.record,
            with_usage=with_usage,
            belay_cancels=lambda: self.attempt.lifecycle.is_interrupted,
        )
        Values(progress).cut_short = self.cut_short
        Values(progress).tasks = self.tasks.save()
        if reply := self._uncounted_reply():
            Values(progress).metrics = metrics.save(self.agent.event_loop_metrics, reply)
        changes: list[Entry] = [*tracker.changes(progress, open_reply, self.unrecorded_steers)]
        changes += [edit for outer in self.enclosing for edit in outer.changes_with(self)]
        self.unrecorded_steers = []
        self.tree.check_room()
        known, handoff = self.known, swarms.save_handoff(self.outer.swarm)
        if known is None or known.handoff != handoff:
            # A subclass's own code, and a hook that sets something up, get the prompt again.
            reads_prompt = self.key != ROOT or any(
                self.progress.hooks.get("invocation", {}).values()
            )
            changes.append(
                Enter(
                    invocation=self.key,
                    source=self.source,
                    handoff=handoff,
                    keeps_prompt=self.source == ROOT and reads_prompt,
                )
            )
        return changes

    def _uncounted_reply(self) -> Any:
        """A reply is recorded among the hooks that hear of it, and Strands counts it afterwards."""
        call, tokens = (
            self.model_call,
            self.agent.event_loop_metrics.accumulated_usage["totalTokens"],
        )
        if call and call.phase is ModelPhase.ACCEPTED:
            return call.reply if tokens == self._tokens_before_the_reply else None
        self._tokens_before_the_reply = tokens
        return None

    def _rewritten_text(self) -> list[Entry]:
        if self._shown is None:
            return []
        reply, shown = self._shown
        id = reply.get("tracking_id")
        reply = next((it for it in self.agent.messages[-3:] if it.get("tracking_id") == id), reply)
        self._shown = (reply, text := messages.text_of(reply))
        return [] if text == shown else [Rewrite(source=self.source, text=text)]

    async def _wait_for_tasks(self, result: AgentResult) -> None:
        """Strands can leave tasks running, but nothing would run or record them after the end."""
        progress = self.progress
        progress.hooks["invocation"] = progress.hooks_of_last_pass  # A move must not repeat them.
        progress.is_managed = True
        try:
            if result.stop_reason in _TAKES_RESULTS:
                self._record_ending(result)
            await self.tasks.wait()
        finally:
            del progress.hooks["invocation"]
            progress.is_managed = False

    async def _finish(self, result: AgentResult) -> None:
        is_for_people, raised = self._is_for_people(result), result.interrupts or []
        if self.tasks.by_id and not (is_for_people and self.asks_people):
            if is_for_people and (early := self.ask_early("end", raised)):
                self.attempt.journal.add(*early)  # A task may sleep for days.
            await self._wait_for_tasks(result)
        if self.attempt.lifecycle.is_interrupted or self.is_cancelled:
            await self.halt()
        call = self.model_call
        if call and call.phase is not ModelPhase.ACCEPTED:
            call.discard()
        ended, self.progress.ending = self.settle_hooks(), None
        if is_for_people and self.passes_on:
            self.record(*ended, self._exit(result), self.ask(self.key, raised))
            self.tree.interrupted[self.source] = self
            self.outer.first_keys[self.source] = self.first_key
        elif is_for_people:
            self.record(*ended, self.ask(self.key, raised))
        else:
            left, self.cut_short = self.cut_short, {}
            ended += [entry for key in left for entry in Scope(self.tree, key).forget_calls()]
            self.record(*ended, *self.until_stored(self.session), self._exit(result))
            await self.store_session(self.session, at_the_end=True)

    def _exit(self, result: AgentResult) -> Entry:
        said = self.agent.messages
        is_last = bool(said) and said[-1] == result.message
        details = None if self.key == ROOT else results.details_of(result)
        if details and (changed := self.progress.variables()):
            details["variables"] = changed
        if details and self._is_for_people(result):
            details["interrupts"] = results.interrupts_of(result)
        exit = Exit(
            passes_on=self._is_for_people(result),
            invocation=self.key,
            source=self.source,
            stop_reason=result.stop_reason,
            message=encode(result.message, exact=True),
            output=results.output_of(result),
            result=details,
        )
        if self.key != ROOT:
            self.tree.add_for_replay(exit)
        return exit.model_copy(update={"message": None}) if is_last else exit

    async def _on_error(self, error: Exception, *, has_begun: bool) -> None:
        """One that failed before the agent took its prompt must be given that prompt again."""
        if self.attempt.lifecycle.is_interrupted or self.is_cancelled:
            return
        self.progress.ending = None
        if self.model_call and self.model_call.phase is ModelPhase.REPLIED:
            self.model_call.discard()  # A hook raised before it had accepted the reply.
        # The app's own code gets the errors of the agents that it invokes, as in Strands. A model's
        # error that is worth a retry has ended the attempt before now.
        is_the_apps = any(it.outer.calls for it in self.enclosing)
        if isinstance(error, TooLargeError) or (
            failures.describe(error).retryable and not is_the_apps
        ):
            # Raised, it would cancel a graph's other branches or become a tool's error result.
            self.close_calls()
            if self.model_call:
                self.model_call.advance(ModelEvent.ABANDONED)
            await self.fail(error, urgent=False)
        call = self.model_call
        has_changes = self.key != ROOT or (call and call.phase is ModelPhase.ACCEPTED)
        with suppress(TooLargeError):
            if has_changes and has_begun:
                self.record()
            elif has_changes:
                changes = self._changes(with_usage=False)
                self.attempt.journal.add(*(it for it in changes if not isinstance(it, Enter)))
        if self.outer.recorded and isinstance(self.parent, Invocation):
            self.record_failure(error)
        if has_changes:
            await self.store_session(self.session, at_the_end=True)


async def before_invocation(
    invocation: AgentInvocation, event: BeforeInvocationEvent
) -> list[Interrupt]:
    invocation.tasks.are_awaited = False
    agent, log, added = invocation.agent, invocation.progress.hooks, event.messages
    if (earlier := log.get("invocation")) is None:
        # A hook has answered any that are left.
        invocation.withdraw_questions(f"{invocation.key}?")
        invocation.progress.ending = None
    elif invocation.prompt:
        prompt: Any = as_messages(invocation.prompt)
        event.messages = prompt
    fired, asked = await fire_once(
        event,
        agent.hooks,
        earlier,
        invocation.attempt.state.id,
        watch=lambda: (id(agent.model), list(agent.tool_registry.registry)),
        with_new_hooks=False,
    )
    # A hook that finds its set-up in place changes nothing, but must still fire after a move.
    before = invocation.progress.hooks_of_last_pass
    log["invocation"] = {name: holder or before.get(name, "") for name, holder in fired.items()}
    if earlier is not None:
        event.messages = added
    return asked


async def after_invocation(
    invocation: AgentInvocation, event: AfterInvocationEvent
) -> list[Interrupt]:
    # Strands waits for background tasks in one of these hooks, and each is recorded as it ends.
    invocation.tasks.are_awaited = True
    invocation.progress.is_managed = bool(invocation.tasks.by_id and event.result)
    try:
        if (ending := invocation.progress.ending) and "resume" in ending:
            event.resume, asked = decode(ending["resume"]), []
        elif ending and ending["stop_reason"] in _TAKES_RESULTS:
            # It was recorded after these hooks, so later results are for the next invocation.
            asked = await fire(event, background_tasks.other_callbacks(event))
        else:
            asked = await fire_all(event)
        if event.resume is not None and event.result:
            await _halt_before_another_pass(invocation, event.result, event.resume)
        return asked
    finally:
        invocation.progress.end_pass()


async def _halt_before_another_pass(
    invocation: AgentInvocation, result: AgentResult, prompt: Any
) -> None:
    """If the run is stopped, which could cut the next hooks short before anything is recorded.

    These hooks would then fire again, on data that another agent's step may have recorded.
    """
    lifecycle = invocation.attempt.lifecycle
    is_stopping = lifecycle.stopped and not (lifecycle.is_interrupted or invocation.is_cancelled)
    # Interrupts, and the results of background tasks, reach the next pass by ways of their own.
    has_only_a_prompt = not (result.interrupts or background_tasks.plugin_of(invocation.agent))
    if is_stopping and has_only_a_prompt and invocation.can_carry_on:
        resume = {"resume": encode(prompt, exact=True)}
        invocation.progress.ending = results.save_ending(result) | resume
        invocation.progress.is_managed = True
        await invocation.record_and_halt()


def invocation_of(agent: object) -> AgentInvocation | None:
    """The invocation that `agent` is in, as seen from one of its hooks or tools."""
    scope = current_scope.get()
    call = scope.call if scope else None
    call = call.parent if isinstance(call, ActiveToolCall) else call
    return call if isinstance(call, AgentInvocation) and call.agent is own(agent) else None
