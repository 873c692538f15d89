"""What an agent in a story can be set up with. Each function changes a `Plan` of the agent."""

import copy
from typing import Any

from pydantic import BaseModel
from strands import ModelRetryStrategy
from strands.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from strands.hooks import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    MessageAddedEvent,
)
from strands.session import RepositorySessionManager
from strands.tools.executors import SequentialToolExecutor
from strands.types.exceptions import ContextWindowOverflowException, ModelThrottledException

from strands_belay.testing import ScriptedModel
from tests.differential import refusals
from tests.differential.calls import count_in_state

SETUPS = {}


def setup(function):
    SETUPS[function.__name__] = function
    return function


def hook(event_type):
    """Makes a setup of a hook, which is given the plan, the event and the value."""

    def register(function):
        def add(plan, value):
            plan.hooks.append((lambda event: function(plan, event, value), event_type))

        SETUPS[function.__name__] = add
        return function

    return register


@setup
def sequential_executor(plan, value):
    plan.options["tool_executor"] = SequentialToolExecutor()


@setup
def initial_state(plan, value):
    plan.options["state"] = {"z": value, "a": 1}


@setup
def initial_messages(plan, value):
    said = [("user", f"Remember {value!a}."), ("assistant", "I will.")]
    plan.options["messages"] = [{"role": role, "content": [{"text": it}]} for role, it in said]


@setup
def reasoning(plan, value):
    thought = [{"text": f"Think of {value!a}."}, {"signature": "signed"}]
    plan.model.opening_blocks += [[{"reasoningContent": it} for it in thought]]


@setup
def redacted_reasoning(plan, value):
    plan.model.opening_blocks += [[{"reasoningContent": {"redactedContent": b"\x00\xff"}}]]


@setup
def text_beside_calls(plan, value):
    plan.model.opening_blocks += [[{"text": " Well, "}, {"text": str(value)}]]


@setup
def ids_repeat_across_replies(plan, value):
    plan.model.tool_id = lambda reply, place: f"call_{place}"


@setup
def ids_repeat_in_a_reply(plan, value):
    plan.model.tool_id = lambda reply, place: f"call_{reply}"


@setup
def integer_ids(plan, value):
    plan.model.tool_id = lambda reply, place: 10 * reply + place + 1


@setup
def odd_ids(plan, value):
    plan.model.tool_id = lambda reply, place: f"$a/b:{reply} é#{place}"


@setup
def guardrail(plan, value):
    plan.model.last_stop_reason = "guardrail_intervened"


@setup
def content_filter(plan, value):
    plan.model.last_stop_reason = "content_filtered"


@setup
def throttled_once(plan, value):
    plan.options["retry_strategy"] = ModelRetryStrategy(initial_delay=0)
    plan.model.errors[1] = ModelThrottledException("Slow down.")


class Verdict(BaseModel):
    value: Any


@setup
def structured_output(plan, value):
    plan.options["structured_output_model"] = Verdict
    plan.model.output, plan.model.waits_to_be_forced = {"value": value}, False


@setup
def forced_structured_output(plan, value):
    structured_output(plan, value)
    plan.model.waits_to_be_forced = True


@setup
def sliding_window(plan, value):
    plan.options["conversation_manager"] = SlidingWindowConversationManager(4)


@setup
def sliding_window_every_other_call(plan, value):
    plan.options["conversation_manager"] = SlidingWindowConversationManager(4, per_turn=2)


@setup
def summarizing(plan, value):
    def summarize(messages):
        plan.note("summary request", messages=messages)
        return "A summary."

    plan.options["aux_model"] = ScriptedModel(summarize)
    plan.options["conversation_manager"] = SummarizingConversationManager(0.5, 1)
    plan.model.errors[2] = ContextWindowOverflowException("Too long.")


@setup
def own_conversation_manager(plan, value):
    class Keeping(NullConversationManager):
        kept = ()

        def apply_management(self, agent, **options):
            self.kept = [*self.kept, value]
            plan.note("apply_management", kept=self.kept)

        def get_state(self):
            return {**super().get_state(), "kept": list(self.kept)}

        def restore_from_session(self, state):
            self.kept = state["kept"]
            return super().restore_from_session(state)

    plan.options["conversation_manager"] = Keeping()


@setup
def session_manager(plan, value):
    if plan.is_alone:
        plan.options["session_manager"] = RepositorySessionManager("one", plan.world.sessions)


@hook(BeforeInvocationEvent)
def count_invocations(plan, event, value):
    count_in_state(event, value)


@hook(BeforeInvocationEvent)
def rewrite_prompt(plan, event, value):
    event.messages = copy.deepcopy(event.messages)
    for message in event.messages:
        message["content"].append({"text": f"With {value!a}."})


@hook(BeforeInvocationEvent)
def invocation_state_from_hook(plan, event, value):
    event.invocation_state[plan.name] = value


@hook(BeforeInvocationEvent)
def cancel_invocation(plan, event, value):
    if event.messages and plan.count("cancel_invocation") == 0:
        event.cancel = f"Not with {value!a}."


@hook(BeforeModelCallEvent)
def count_model_calls(plan, event, value):
    count_in_state(event, value)


@hook(BeforeModelCallEvent)
def extend_system_prompt(plan, event, value):
    event.agent.system_prompt = f"{event.agent.system_prompt} Again."


@hook(BeforeModelCallEvent)
def cancel_model_call(plan, event, value):
    if plan.count("cancel_model_call") == 1:
        event.cancel = f"Enough of {value!a}."


@hook(BeforeModelCallEvent)
def hook_asks_before_model(plan, event, value):
    if len(event.agent.messages) == 3:
        event.agent.state.set("answer", event.interrupt("go on?", reason=value))


@setup
def read_metrics(plan, value):
    def note(event):
        metrics = event.agent.event_loop_metrics
        tools = {name: (it.call_count, it.error_count) for name, it in metrics.tool_metrics.items()}
        cycles = [cycle for it in metrics.agent_invocations for cycle in it.cycles]
        plan.note(
            "metrics",
            usage=metrics.accumulated_usage,
            of_the_invocation=metrics.latest_agent_invocation.usage,
            context_size=metrics.latest_context_size,
            cycles=metrics.cycle_count,
            invocations=len(metrics.agent_invocations),
            cycles_of_the_invocation=len(metrics.latest_agent_invocation.cycles),
            sum_of_invocations=sum(it.usage["totalTokens"] for it in metrics.agent_invocations),
            of_all_cycles=[len(cycles), sum(it.usage["totalTokens"] for it in cycles)],
            tools=sorted(it for it in tools.items() if any(it[1])),
        )

    plan.hooks += [(note, it) for it in (BeforeModelCallEvent, AfterInvocationEvent)]


@hook(AfterModelCallEvent)
def retry_model(plan, event, value):
    if plan.count("retry_model") == 1:
        event.retry = True


@hook(AfterModelCallEvent)
def edit_reply(plan, event, value):
    if event.stop_response:
        event.stop_response.message["content"].insert(0, {"text": "Edited. "})


@hook(MessageAddedEvent)
def edit_added_message(plan, event, value):
    for block in event.message["content"]:
        if "text" in block:
            block["text"] += " Seen."


@hook(MessageAddedEvent)
def prepend_to_prompt(plan, event, value):
    content = event.message["content"]
    if event.message["role"] == "user" and not any("toolResult" in it for it in content):
        content.insert(0, {"text": f"Recalled {value!a}."})


@hook(AfterInvocationEvent)
def edit_last_message(plan, event, value):
    for message in event.agent.messages[-1:]:
        for block in message["content"]:
            if "text" in block:
                block["text"] += " Signed."


@hook(AfterInvocationEvent)
def count_endings(plan, event, value):
    count_in_state(event, value)


@hook(AfterInvocationEvent)
def resume_from_hook(plan, event, value):
    has_ended = event.result and event.result.stop_reason == "end_turn"
    if has_ended and not event.agent.state.get("resumed") and plan.count("resume_from_hook") < 3:
        event.agent.state.set("resumed", True)
        event.resume = f"Once more, with {value!a}."


@setup
def direct_call_from_hook(plan, value):
    def call(event):
        if event.messages:
            with refusals.in_a_hook(plan):
                echoed = event.agent.tool.echo(value=value, record_direct_tool_call=False)
            event.agent.state.set("echoed", echoed["content"])

    plan.first_hooks.append((lambda event: refusals.mark_hooks(plan, event), BeforeInvocationEvent))
    plan.hooks.append((call, BeforeInvocationEvent))
