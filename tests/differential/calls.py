"""What a tool call in a story can do, and what hooks can do to it."""

from collections.abc import Callable
from dataclasses import dataclass

from strands import Agent, tool

from strands_belay.testing import ScriptedModel
from tests.differential.refusals import NO_PERMIT, refusable


@dataclass(frozen=True)
class Call:
    """Each function is given the tool's context or the hook's event, and the call's value."""

    tool: str = "async_tool"
    input: Callable | None = None
    """For a tool that is not the story's own: gives the input, or a function of the messages."""
    needs: Callable | None = None
    """Given the agent's plan, it adds the tool or the plugin that the call is for."""
    body: Callable | None = None
    """Runs in the tool. What it returns, unless None, is the tool's result."""
    before: Callable | None = None
    after: Callable | None = None
    before_tools: Callable | None = None
    after_tools: Callable | None = None
    repeats: bool = False
    """A hook has the tool run a second time."""
    is_shared: bool = False
    """It touches what other calls touch, so the order of two at the same time would be random."""
    uses_helper: bool = False
    follows: str | None = None
    """A call that must come in an earlier reply for this one to have anything to act on."""


def sets(field, make=lambda event, value: f"Because of {value!a}."):
    return lambda event, value: setattr(event, field, make(event, value))


def result(*content, status="success"):
    return {"status": status, "content": list(content)}


def fail(context, value):
    raise ValueError(value)


def count_in_state(context, value):
    context.agent.state.set("count", (context.agent.state.get("count") or 0) + 1)


def set_state(context, value):
    context.agent.state.set(f"key {9 - len(context.agent.state.get())}", value)


def delete_state(context, value):
    context.agent.state.delete(next(iter(context.agent.state.get()), "nothing"))


def set_invocation_state(context, value):
    context.invocation_state[context.agent.name] = value


def set_request_state(context, value):
    context.invocation_state["request_state"][context.agent.name] = value


def stop_event_loop(context, value):
    if not context.invocation_state["request_state"].get("stop_event_loop"):
        context.agent.model.plan.world.stopped_the_loop.add(context.agent.name)
    context.invocation_state["request_state"]["stop_event_loop"] = True


def call_directly(context, value):
    return result(*context.agent.tool.echo(value=value, record_direct_tool_call=False)["content"])


def set_system_prompt(context, value):
    context.agent.system_prompt = f"Mind {value!a}."


def set_system_blocks(context, value):
    blocks = [{"text": f"Mind {value!a}."}, {"cachePoint": {"type": "default"}}]
    context.agent.system_prompt = blocks


def edit_first_message(context, value):
    context.agent.messages[0]["content"].append({"text": f"Also {value!a}."})


def drop_old_messages(context, value):
    if len(context.agent.messages) > 3:
        del context.agent.messages[1:3]


@tool
def registered_later() -> str:
    """Stand for a tool that another tool registers."""
    return "registered"


def register_tool(context, value):
    if "registered_later" not in context.agent.tool_names:
        context.agent.tool_registry.register_tool(registered_later)


@tool
def replaceable() -> str:
    """Stand for a tool that another takes the place of."""
    return "as built"


def add_replaceable(plan):
    plan.tools.append(replaceable)


@tool(name="replaceable")
def replacement() -> str:
    """Stand for a tool that takes the place of another."""
    return "replaced"


def replace_a_tool(context, value):
    context.agent.tool_registry.replace(replacement)


def put_a_tool_last(context, value):
    registry = context.agent.tool_registry
    first = next(iter(registry.registry.values()))
    registry.remove(first.tool_name)
    registry.register_tool(first)


def build_an_agent(context, value):
    return str(Agent(model=ScriptedModel(f"Saw {value!a}."), callback_handler=None)("Look."))


def ask(asker, value):
    return result({"json": {"answer": asker.interrupt("ask", reason=value)}})


def ask_twice(context, value):
    return result({"json": [context.interrupt(name, reason=value) for name in ("one", "two")]})


def deny(event, value):
    event.cancel_tool = f"Denied with {event.interrupt('deny', reason=value)!a}."


def edit_input(event, value):
    event.tool_use["input"]["value"] = [event.tool_use["input"]["value"], "edited"]


def replace_input(event, value):
    return {**event.tool_use, "input": {**event.tool_use["input"], "value": {"was": value}}}


def edit_result(event, value):
    event.result["content"].append({"text": "Checked."})


def replace_result(event, value):
    return {"toolUseId": event.result["toolUseId"], **result({"json": value}, status="error")}


def edit_results_message(event, value):
    for block in event.message["content"]:
        block["toolResult"]["content"].append({"text": "Checked together."})


def helper(name):
    return Call(name, lambda value: {"input": f"Do {value!a}."}, is_shared=True, uses_helper=True)


IMAGE = {"image": {"format": "png", "source": {"bytes": b"\x89PNG\x00\xff"}}}

CALLS = {
    "async_tool": Call(),
    "sync_tool": Call("sync_tool"),
    "generator_tool": Call("generator_tool"),
    "unknown_tool": Call("missing"),
    "invalid_tool_name": Call("not a name!"),
    "invalid_input": Call("sync_tool", lambda value: {"value": value}, is_shared=True),
    "tool_raises": Call(body=fail),
    "error_result": Call(body=lambda context, value: result({"json": value}, status="error")),
    "json_result": Call(body=lambda context, value: result({"json": value})),
    "bytes_result": Call(body=lambda context, value: result(IMAGE, {"text": ""})),
    "empty_result": Call(body=lambda context, value: result()),
    "set_state": Call(body=set_state, is_shared=True),
    "count_in_state": Call("sync_tool", body=count_in_state, is_shared=True),
    "delete_state": Call(body=delete_state, is_shared=True, follows="set_state"),
    "tool_sets_invocation_state": Call(body=set_invocation_state, is_shared=True),
    "request_state": Call(body=set_request_state, is_shared=True),
    "direct_call": Call("sync_tool", body=refusable(call_directly, NO_PERMIT), is_shared=True),
    "set_system_prompt": Call(body=set_system_prompt, is_shared=True),
    "set_system_blocks": Call(body=set_system_blocks, is_shared=True),
    "edit_first_message": Call(body=edit_first_message, is_shared=True),
    "drop_old_messages": Call(body=drop_old_messages, is_shared=True, follows="set_state"),
    "register_tool": Call(body=register_tool, is_shared=True),
    "replace_a_tool": Call(body=replace_a_tool, needs=add_replaceable, is_shared=True),
    "put_a_tool_last": Call(body=put_a_tool_last, is_shared=True),
    "agent_built_in_tool": Call("sync_tool", body=refusable(build_an_agent, "budget")),
    "hook_counts_before": Call(before=count_in_state, is_shared=True),
    "hook_counts_after": Call(after=count_in_state, is_shared=True),
    "edit_input": Call(before=edit_input),
    "replace_input": Call(before=sets("tool_use", replace_input)),
    "select_tool": Call(
        before=sets("selected_tool", lambda event, _: event.agent.tool_registry.registry["echo"])
    ),
    "cancel_tool": Call(before=sets("cancel_tool")),
    "cancel_all_tools": Call(before_tools=sets("cancel")),
    "edit_result": Call(after=edit_result),
    "replace_result": Call(after=sets("result", replace_result)),
    "edit_results_message": Call(after_tools=edit_results_message),
    "retry_tool": Call(repeats=True),
    "stop_tool": Call("stop", lambda value: {"message": f"Stop {value!a}."}, is_shared=True),
    "cancel_after_tools": Call(
        body=lambda context, value: context.agent.cancel(after_current_tools=True)
    ),
    "stop_event_loop": Call(body=stop_event_loop, is_shared=True),
    "end_turn": Call(after_tools=sets("end_turn")),
    "tool_interrupts": Call(body=ask),
    "sync_tool_interrupts_twice": Call("sync_tool", body=ask_twice),
    "hook_approves": Call(before=ask),
    "hook_denies": Call(before=deny),
    "hook_asks_before_tools": Call(before_tools=ask, is_shared=True),
    "agent_as_tool": helper("forgetful"),
    "agent_as_tool_with_context": helper("remembering"),
    "delegate": helper("delegate"),
}
