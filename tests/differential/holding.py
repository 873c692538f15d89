"""Data that an agent holds outside Strands' own fields: in objects, closures and its context."""

from collections import Counter, deque
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel
from strands import Agent, ToolContext, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    HookProvider,
)
from strands.plugins import Plugin
from strands.plugins import hook as plugin_hook

from tests.differential.calls import Call
from tests.differential.setups import hook, setup

TENANT = ContextVar("tenant", default="nobody")


@dataclass
class Tally:
    seen: list = field(default_factory=list)
    by_tool: Counter = field(default_factory=Counter)


class Limiter(HookProvider):
    """Lets every second call through."""

    def __init__(self):
        self.calls = 0

    def register_hooks(self, registry, **options):
        registry.add_callback(BeforeToolCallEvent, self.limit)

    def limit(self, event):
        self.calls += 1
        if self.calls % 2 == 0:
            event.cancel_tool = f"Call {self.calls} is one too many."


@setup
def hook_object_limits_calls(plan, value):
    plan.options["hooks"].append(Limiter())


class Auditor(Plugin):
    name = "auditor"

    def __init__(self, value):
        super().__init__()
        self.value, self.tally, self.invocations = value, Tally(), 0

    @plugin_hook
    def begin(self, event: BeforeInvocationEvent):
        self.invocations += 1

    @plugin_hook
    def count(self, event: AfterToolCallEvent):
        self.tally.seen.append(self.value)
        self.tally.by_tool[event.tool_use["name"]] += 1

    @plugin_hook
    def tell(self, event: BeforeModelCallEvent):
        event.agent.state.set("audit", ascii((self.invocations, self.tally)))


@setup
def plugin_holds_a_dataclass(plan, value):
    plan.options["plugins"].append(Auditor(value))


@setup
def hook_closure(plan, value):
    replies, endings = 0, []

    def count(event):
        nonlocal replies
        replies += 1
        plan.note("hook closure", replies=replies, endings=endings)

    plan.hooks.append((count, AfterModelCallEvent))
    plan.hooks.append((lambda event: endings.append(value), AfterInvocationEvent))


class CountingAgent(Agent):
    def __init__(self, **options):
        super().__init__(**options)
        self.asked = {"times": 0}


@setup
def agent_subclass_field(plan, value):
    def count(event):
        event.agent.asked["times"] += 1
        plan.note("subclass", asked=event.agent.asked)

    plan.agent_class = CountingAgent
    plan.hooks.append((count, BeforeModelCallEvent))


@hook(BeforeInvocationEvent)
def hook_sets_context_variable(plan, event, value):
    TENANT.set(value)


@hook(BeforeModelCallEvent)
def hook_configures_the_model(plan, event, value):
    model = event.agent.model
    model.update_config(max_tokens=model.get_config().get("max_tokens", 0) + 1)


class Order(BaseModel):
    lines: int = 0
    last: Any = None


class Basket:
    def __init__(self):
        self.items, self.order = [], Order()
        self.lengths, self.latest = set(), deque(maxlen=2)

    @tool
    def add_to_basket(self, value: Any) -> str:
        """Add it."""
        self.items.append(value)
        self.lengths.add(len(self.items))
        self.latest.append((len(self.items), b"\xff"))
        self.order.lines, self.order.last = self.order.lines + 1, value
        return ascii((self.items, self.order, sorted(self.lengths), self.latest))


def add_basket(plan):
    plan.tools.append(Basket().add_to_basket)


def add_closure(plan):
    total, by_number = 0, {}

    @tool
    async def keep(value: Any) -> str:
        """Keep it."""
        nonlocal total
        total += 1
        by_number[total] = value
        by_number.pop(total - 2, None)
        return ascii((total, by_number))

    plan.tools.append(keep)


def set_context_variable(context, value):
    """A value that can change would be a live thing, which only a hook can set up again."""
    TENANT.set(("from a tool", ascii(value)))


def configure_the_model(context, value):
    context.agent.model.update_config(params={"stop": value})


def change_settings(context, value):
    agent = context.agent
    agent.description = f"{agent.description} Again."
    agent.trace_attributes["calls"] = agent.trace_attributes.get("calls", 0) + 1
    return ascii((agent.description, agent.trace_attributes["calls"]))


def replace_the_manager(context, value):
    """A session would refuse the state of a manager of another class."""
    if type(context.agent.conversation_manager) is SlidingWindowConversationManager:
        context.agent.conversation_manager = SlidingWindowConversationManager(4)


def add_described_tool(plan):
    @tool(context=True)
    def describe(value: Any, tool_context: ToolContext) -> str:
        """Change what the model is told of this tool."""
        itself = tool_context.agent.tool_registry.registry["describe"]
        itself.tool_spec["inputSchema"]["json"]["properties"]["value"]["description"] += " More."
        itself.tool_spec = itself.tool_spec | {"description": f"Was given {value!a}."}
        return "Described."

    plan.tools.append(describe)


def as_input(value):
    return {"value": value}


HOLDING_CALLS = {
    "tool_object": Call("add_to_basket", as_input, add_basket, is_shared=True),
    "tool_closure": Call("keep", as_input, add_closure, is_shared=True),
    "tool_sets_context_variable": Call(body=set_context_variable, is_shared=True),
    "tool_configures_the_model": Call(body=configure_the_model, is_shared=True),
    "tool_changes_settings": Call(
        body=change_settings, follows="tool_changes_settings", is_shared=True
    ),
    "tool_replaces_the_manager": Call(
        body=replace_the_manager, is_shared=True, follows="set_state"
    ),
    "tool_edits_its_spec": Call("describe", as_input, add_described_tool, is_shared=True),
}
