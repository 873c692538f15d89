"""What Belay does around each model call: the budget, steers, errors and the recorded step."""

from collections.abc import AsyncGenerator
from typing import Any

from strands.hooks import AfterModelCallEvent, BeforeModelCallEvent, MessageAddedEvent
from strands.interrupt import Interrupt
from strands.middleware import InvokeModelContext, ModelStopReason
from strands.types.exceptions import ContextWindowOverflowException

from strands_belay.contract.errors import InvalidRequestError, TooLargeError
from strands_belay.contract.journal.messages import blocks_of
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt import failures
from strands_belay.engine.internals import agent_internals, retry_strategy
from strands_belay.engine.internals.hooks import count_attempts_from, fire_all, next_attempt_count
from strands_belay.engine.internals.tool_kinds import is_structured_output
from strands_belay.engine.steps import budgets, client_tools
from strands_belay.engine.steps.agent_invocation import AgentInvocation, invocation_of
from strands_belay.engine.steps.model_call import BackOff, ModelCall, ModelEvent, ModelPhase
from strands_belay.retries import is_retryable, refuses_content

_STEER_LABEL = "The user wrote this while the tool ran:\n"
_NO_USAGE = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}


async def before_model_call(
    invocation: AgentInvocation, event: BeforeModelCallEvent
) -> list[Interrupt]:
    if invocation.replayed_reply:
        return []
    attempt, last = invocation.attempt, invocation.model_call
    asked_again = last is not None and last.phase is ModelPhase.REPLIED
    if last and last.phase is ModelPhase.ACCEPTED:
        invocation.record()
    elif last:
        last.discard()
    elif back_off := invocation.progress.back_off:  # An earlier attempt's call has failed.
        retry_strategy.load(invocation.agent, back_off)
        await _back_off(invocation, back_off)
    invocation.progress.refused = False
    while True:
        if not asked_again:
            await invocation.wait_for_an_activity()
        with attempt.lock:
            pause = budgets.enforce(invocation, asked_again=asked_again)
            # When a hook asks for another reply, that is still the same step.
            is_same_step = asked_again and attempt.lifecycle.continues_steps
            allowed = invocation.may_start_a_step or is_same_step
            if allowed and pause is None:
                invocation.model_call = _new_call(invocation)
                _deliver_steers(invocation)
        if pause is None:
            break
        invocation.record(with_usage=True)
        await pause.wait()
    if not allowed:
        await invocation.record_and_halt()
    return await fire_all(event)


async def call_model(context: InvokeModelContext, next_fn: Any) -> AsyncGenerator[Any, None]:
    """The innermost middleware of every agent."""
    invocation = invocation_of(context.agent)
    if invocation and invocation.replayed_reply:
        yield _replay(*invocation.replayed_reply)
    else:
        events = _call(invocation, context, next_fn) if invocation else next_fn(context)
        async for event in events:
            yield event


async def _call(
    invocation: AgentInvocation, context: InvokeModelContext, next_fn: Any
) -> AsyncGenerator[Any, None]:
    call, lifecycle = invocation.model_call, invocation.attempt.lifecycle
    # A step begins with its hooks, so even a stop after the step lets it make its request.
    allowed = not lifecycle.is_interrupted
    if call is None or call.phase is not ModelPhase.NEW:
        # The agent's own middleware is making the request again.
        if call:
            call.discard()
        call, allowed = _new_call(invocation), lifecycle.continues_steps
        invocation.model_call = call
    if not allowed or invocation.is_cancelled:
        call.discard()
        await invocation.record_and_halt()
    try:
        call, meter = await budgets.reserve(invocation, context, _new_call)
        request = _with_tools_for_the_run(invocation, call, context)
        invocation.record()
    except InvalidRequestError as error:
        await invocation.fail(error)
    if invocation.session and not await invocation.session.store(at_the_end=False):
        call.discard()
        await invocation.halt()
    if invocation.moves_steers_into_results:
        request = request.replace(messages=_inside_results(context.messages))
    replay = invocation.attempt.replay
    send = replay.model(invocation, next_fn) if replay else next_fn
    try:
        await call.wait_for_a_turn(request)
    except InvalidRequestError as error:
        await invocation.fail(error)
    try:
        async for event in call.tried.watch(request, call.stream(meter.counting(send(request)))):
            yield event
    except Exception as error:
        refused = refuses_content(error) and not isinstance(error, ContextWindowOverflowException)
        if not (refused and any(map(_is_mixed, request.messages))):
            raise
        invocation.moves_steers_into_results = True
        async for event in _call(invocation, context, next_fn):
            yield event


def _with_tools_for_the_run(
    invocation: AgentInvocation, call: ModelCall, context: InvokeModelContext
) -> InvokeModelContext:
    """The request gains the caller's tools, or loses all tools if it is for the last reply."""
    state = invocation.attempt.state
    if call.wraps_up is not None:
        tools = invocation.agent.tool_registry.dynamic_tools
        kept = [it for it in context.tool_specs if is_structured_output(tools.get(it["name"]))]
        prompt: Any = context.system_prompt or []
        prompt = [*([{"text": prompt}] if isinstance(prompt, str) else prompt)]
        return context.replace(
            tool_specs=kept,
            tool_choice=context.tool_choice if kept else None,
            system_prompt=[*prompt, {"text": budgets.LAST_REPLY}],
        )
    # Strands forces a choice when it wants structured output, and no other tool may take its place.
    if state.client_tools and invocation.can_carry_on and not context.tool_choice:
        specs = client_tools.specs_with(context.tool_specs, state.client_tools)
        return context.replace(tool_specs=specs)
    return context


async def after_model_call(
    invocation: AgentInvocation, event: AfterModelCallEvent
) -> list[Interrupt]:
    if invocation.replayed_reply:
        return []
    call, error = invocation.model_call, event.exception
    if call:
        call.advance(ModelEvent.ERROR_RAISED if error else ModelEvent.REPLY_SUBSTITUTED)
    if not invocation.can_carry_on:
        return await fire_all(event)
    agent, progress = invocation.agent, invocation.progress
    count_attempts_from(event, progress.attempt_count)
    with retry_strategy.deferring_delays(agent, lambda: invocation.may_start_a_step) as delays:
        asked = await fire_all(event)
    progress.attempt_count = next_attempt_count(event)
    if not event.retry:
        progress.back_off = None
    elif delays:
        until = invocation.attempt.now() + sum(delays)
        progress.back_off = retry_strategy.save(agent) | {"until": until}
        if call:
            call.discard()
        invocation.record(with_usage=True)
        await _back_off(invocation, progress.back_off)
    if error is None or event.retry:
        return asked
    # This also records that the retries are over, so a later attempt or a resume has them all.
    progress.refused = refuses_content(error)
    invocation.record()
    if not is_retryable(error):
        return asked
    if agent_internals.retries_are_off(agent):
        failures.forbid_retry(error)
        return asked
    if call:
        call.advance(ModelEvent.ABANDONED)
    # The next attempt asks again. Ending here keeps that from the agent's other hooks.
    await invocation.fail(error, urgent=False)


async def _back_off(invocation: AgentInvocation, saved: Json) -> None:
    wait = BackOff(invocation.attempt, "the back-off after a failed model call", invocation)
    await wait.wait(saved["until"], invocation.agent)
    if invocation.attempt.lifecycle.is_interrupted:
        await invocation.halt()


async def message_added(invocation: AgentInvocation, event: MessageAddedEvent) -> list[Interrupt]:
    is_reply = event.message["role"] == "assistant"
    if is_reply and invocation.replayed_reply:
        invocation.replayed_reply = None
        return []
    asked, call = await fire_all(event), invocation.model_call
    if not is_reply or call is None or invocation.attempt.lifecycle.is_interrupted:
        return asked
    # While the call is new, such a message is part of its request, as a task's result is.
    if call.phase is ModelPhase.SUBSTITUTED:
        call.discard()
    elif call.reply and call.phase is ModelPhase.REPLIED:
        call.message = event.message
        call.advance(ModelEvent.MESSAGE_ADDED)
        if call.reply.stop_reason == "tool_use" or not call.waits_for_the_last_hooks:
            try:
                # A stop or a crash may come before any other record, and the usage would be lost.
                invocation.record(with_usage=True)
            except TooLargeError as error:
                await invocation.fail(error)
    return asked


def _new_call(invocation: AgentInvocation) -> ModelCall:
    call = ModelCall(invocation.attempt, invocation, invocation.agent, invocation.source)
    call.wraps_up = None if invocation.attempt.state.wrapped_up is None else invocation.first_key
    return call


def _replay(stop_reason: Any, message: Any) -> ModelStopReason:
    metadata = message.get("metadata", {})
    usage, metrics = metadata.get("usage", _NO_USAGE), metadata.get("metrics", {"latencyMs": 0})
    return ModelStopReason(stop_reason, message, usage, metrics)


def _deliver_steers(invocation: AgentInvocation) -> None:
    """Add the unread steers to the last user message. Call it with the attempt's lock held."""
    taken, conversation = invocation.tree.steers_taken, invocation.agent.messages
    unread = {id: text for id, text in invocation.attempt.state.steers.items() if id not in taken}
    if not (unread and invocation.can_carry_on):
        return
    taken.update(unread)
    invocation.unrecorded_steers += unread
    blocks: Any = [{"text": text} for text in unread.values()]
    if conversation and conversation[-1]["role"] == "user":
        blocks = [*blocks_of(conversation[-1]), *blocks]
        conversation[-1]["content"] = blocks
    else:
        conversation.append({"role": "user", "content": blocks})


def _inside_results(conversation: list[Any]) -> list[Any]:
    """Move text into the tool result beside it. Llama on Bedrock refuses a message with both."""
    return [_merged(message) if _is_mixed(message) else message for message in conversation]


def _is_mixed(message: Any) -> bool:
    return {"text", "toolResult"} <= {kind for block in blocks_of(message) for kind in block}


def _merged(message: Any) -> Any:
    blocks = [block for block in blocks_of(message) if "text" not in block]
    texts = [
        {"text": _STEER_LABEL + block["text"]} for block in blocks_of(message) if "text" in block
    ]
    last = max(index for index, block in enumerate(blocks) if "toolResult" in block)
    result = blocks[last]["toolResult"]
    blocks[last] = {"toolResult": {**result, "content": [*result["content"], *texts]}}
    return {**message, "content": blocks}
