"""Builds one agent of a story, with a model, tools and hooks that note all that they are given."""

import asyncio
import copy
import json
import math
from functools import partial
from typing import Any

from strands import Agent, tool
from strands.hooks import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AfterToolsEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    BeforeToolsEvent,
    MessageAddedEvent,
)
from strands.types.tools import ToolContext
from strands.vended_tools.stop import stop

from strands_belay.testing import ScriptedModel
from tests.differential.calls import Call
from tests.differential.features import CALLS, SETUPS
from tests.differential.holding import TENANT
from tests.differential.plugins import BACKGROUND_TASKS
from tests.support import blocks

HELPERS = {
    "forgetful": {},
    "remembering": {"preserve_context": True},
    "delegate": {"delegate": True},
}
_MOST_REPLIES = 100


class StoryModel(ScriptedModel):
    """Counts its requests in the world, as a provider would, so a repeated request shows."""

    def __init__(self, plan):
        super().__init__("")
        self.plan = plan
        self.opening_blocks, self.errors, self.last_stop_reason = [], {}, "end_turn"
        self.output, self.waits_to_be_forced = None, False
        self.tool_id = lambda reply, place: f"{plan.name}-{reply}-{place}"

    async def stream(self, messages, tool_specs=None, system_prompt=None, **options):
        plan = self.plan
        plan.note(
            "model request",
            messages=messages,
            system_prompt=system_prompt,
            system_prompt_content=options.get("system_prompt_content"),
            tool_specs=tool_specs,
            tool_choice=options.get("tool_choice"),
            config=self.get_config(),
        )
        if error := self.errors.get(plan.count("request")):
            raise error
        # Strands leaves a finished sub-agent tool for asyncio to close, and the tool is locked
        # until then. A real model always gives the event loop these few turns.
        for _ in range(10):
            await asyncio.sleep(0)
        if plan.world.before_reply:
            await plan.world.before_reply()
        number = plan.count("reply")
        assert number < _MOST_REPLIES, "The story has no end."
        # A hook that refuses every second call could refuse the output in every round.
        was_refused = any(
            it["name"] == "Verdict" for it in blocks(messages[-2:-1], "toolUse")
        ) and any(it["status"] == "error" for it in blocks(messages[-1:], "toolResult"))
        uses = self._uses(is_forced=was_refused or bool(options.get("tool_choice")))
        yield {"messageStart": {"role": "assistant"}}
        answer = [] if uses else [[{"text": f"{plan.name} "}, {"text": f"says {number}."}]]
        for deltas in self.opening_blocks + answer:
            for delta in deltas:
                yield {"contentBlockDelta": {"delta": delta}}
            yield {"contentBlockStop": {}}
        for place, (name, input) in enumerate(uses):
            input = input(messages) if callable(input) else input
            use = {"toolUseId": self.tool_id(number, place), "name": name}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(input)}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if uses else self.last_stop_reason}}
        usage = {"inputTokens": 10 + number, "outputTokens": 5, "totalTokens": 15 + number}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}

    def _uses(self, is_forced):
        if not is_forced:
            replies = self.plan.replies
            place = self.plan.count("place") % (len(replies) + 1)
            if place < len(replies):
                return replies[place]
        gives_output = is_forced or (self.output and not self.waits_to_be_forced)
        return [("Verdict", self.output)] if gives_output else []


class Plan:
    """One agent while it is being built. Setups change `options`, `hooks`, `tools` and `model`."""

    def __init__(self, world, name, script, helper=None, last_use=None, *, is_alone=False):
        self.setups, self.is_alone = dict(script.setups), is_alone
        self.world, self.name, self._helper = world, name, helper
        self._script = script = copy.deepcopy(script)
        self._calls, self.replies = {}, []
        for number, reply in enumerate(script.replies):
            self.replies.append([self._use(f"{number}.{at}", *it) for at, it in enumerate(reply)])
        self.replies += [[last_use]] if last_use else []
        self.model, self.hooks, self.tools, self.agent_class = StoryModel(self), [], [], Agent
        self.first_hooks = []
        self.options = {"system_prompt": "Be brief.", "plugins": [], "hooks": []}
        for setup, value in script.setups:
            SETUPS[setup](self, value)
        for needed in dict.fromkeys(CALLS[name].needs for name, _ in script.calls):
            if needed:
                needed(self)

    def note(self, kind, **fields):
        self.world.note(self.name, kind, **fields)

    def count(self, *key):
        return self.world.count(self.name, *key)

    def calls_directly(self, label):
        return label not in self._calls or self._calls[label][0] is CALLS["direct_call"]

    def build(self):
        names = {name for reply in self.replies for name, _ in reply}
        tools = [
            async_tool,
            sync_tool,
            generator_tool,
            echo,
            *self.tools,
            *[stop] * ("stop" in names),
        ]
        for name, options in HELPERS.items():
            if name in names:
                helper = Plan(self.world, f"{self.name}-{name}", self._helper).build()
                tools.append(helper.as_tool(name=name, **options))
        agent = self.agent_class(
            name=self.name, model=self.model, tools=tools, callback_handler=None, **self.options
        )
        for event_type in SEEN:
            agent.add_hook(self._note_event, event_type)
        for callback, event_type in [*self._call_hooks(), *self.hooks]:
            agent.add_hook(callback, event_type)
        for callback, event_type in self.first_hooks:
            agent.add_hook(callback, event_type, order=-math.inf)
        return agent

    def _use(self, label, feature, value):
        """A call's input holds a label, by which the tool and the hooks know what to do."""
        call = CALLS[feature]
        self._calls[label] = (call, value)
        return call.tool, call.input(value) if call.input else {"label": label, "value": value}

    def _do(self, part, use, subject):
        call, value = self._calls.get(use["input"].get("label"), (Call(), None))
        return getattr(call, part) and getattr(call, part)(subject, copy.deepcopy(value))

    def run_call(self, context, value):
        self.note_call("tool call", context, arguments=value, tool_use=context.tool_use)
        result = self._do("body", context.tool_use, context)
        return f"Did {value!a}." if result is None else result

    def _call_hooks(self):
        def after(event):
            self._do("after", event.tool_use, event)
            label = event.tool_use["input"].get("label")
            if label in self._calls and self._calls[label][0].repeats:
                event.retry = self.count("repeat", label) % 2 == 0

        def for_each_use(part, event):
            for use in _latest_uses(event.agent):
                self._do(part, use, event)

        return [
            (lambda event: self._do("before", event.tool_use, event), BeforeToolCallEvent),
            (after, AfterToolCallEvent),
            (partial(for_each_use, "before_tools"), BeforeToolsEvent),
            (partial(for_each_use, "after_tools"), AfterToolsEvent),
        ]

    def _note_event(self, event):
        kind, fields = type(event).__name__, SEEN[type(event)](event)
        if hasattr(event, "tool_use"):
            self.note_call(kind, event, tool_use=event.tool_use, **fields)
        else:
            self.note(kind, **fields, **self._surroundings(event))

    def note_call(self, kind, subject, **fields):
        """Calls that can run side by side each get a sequence, with nothing that they share."""
        if subject.tool_use["name"] == "work_in_the_background":
            self.world.note(f"{self.name}, background {kind} {subject.tool_use!a}", kind, **fields)
        elif "tool_executor" in self.options or len(_latest_uses(subject.agent)) == 1:
            self.note(kind, **fields, **self._surroundings(subject))
        else:
            label = subject.tool_use["input"].get("label", subject.tool_use["name"])
            self.world.note(f"{self.name}, call {label}", kind, **fields)

    def _surroundings(self, subject):
        agent, invocation_state = subject.agent, getattr(subject, "invocation_state", {})
        # Parallel branches of a graph share these dicts, so each agent keeps to a key of its own.
        return {
            "agent.messages": agent.messages,
            "agent.state": {k: it for k, it in agent.state.get().items() if k != BACKGROUND_TASKS},
            "agent.system_prompt": agent.system_prompt_content,
            "agent.tool_names": agent.tool_names,
            "removed_message_count": agent.conversation_manager.removed_message_count,
            "context variable": TENANT.get(),
            "invocation_state": invocation_state.get(self.name),
            "request_state": invocation_state.get("request_state", {}).get(self.name),
        }


# These are made once, because Strands takes longer to make a tool than to run it.
@tool(context=True)
async def async_tool(label: str, value: Any, tool_context: ToolContext):
    """Work."""
    return tool_context.agent.model.plan.run_call(tool_context, value)


@tool(context=True)
def sync_tool(label: str, value: Any, tool_context: ToolContext):
    """Work on a thread."""
    return tool_context.agent.model.plan.run_call(tool_context, value)


@tool(context=True)
async def generator_tool(label: str, value: Any, tool_context: ToolContext):
    """Work, and say so first."""
    yield "Starting."
    yield tool_context.agent.model.plan.run_call(tool_context, value)


@tool(context=True)
def echo(value: Any, tool_context: ToolContext):
    """Echo."""
    tool_context.agent.model.plan.note_call("tool call", tool_context, arguments=value)
    return f"Echo {value!a}."


def _latest_uses(agent):
    return blocks(agent.messages[-1:], "toolUse")


def _error(error):
    return error and (type(error).__name__, str(error))


def _result(result):
    return result and {
        "stop_reason": result.stop_reason,
        "message": result.message,
        "structured_output": result.structured_output,
        "interrupts": sorted(ascii((it.name, it.reason)) for it in result.interrupts or []),
    }


SEEN = {
    BeforeInvocationEvent: lambda event: {"messages": event.messages},
    MessageAddedEvent: lambda event: {"message": event.message},
    BeforeModelCallEvent: lambda event: {"projected_input_tokens": event.projected_input_tokens},
    AfterModelCallEvent: lambda event: {
        "stop_response": event.stop_response and vars(event.stop_response),
        "exception": _error(event.exception),
        "attempt_count": event.attempt_count,
    },
    BeforeToolsEvent: lambda event: {"message": event.message},
    BeforeToolCallEvent: lambda event: {
        "selected_tool": event.selected_tool and event.selected_tool.tool_name
    },
    AfterToolCallEvent: lambda event: {
        "selected_tool": event.selected_tool and event.selected_tool.tool_name,
        "result": event.result,
        "exception": _error(event.exception),
        "cancel_message": event.cancel_message,
    },
    AfterToolsEvent: lambda event: {"message": event.message},
    AfterInvocationEvent: lambda event: {"result": _result(event.result)},
}
"""The fields that are noted of each event, besides what its agent holds."""
