"""A stop or a spent budget refuses a call that a tool or a hook makes, and so cuts that short.

Plain Strands has neither, so the expected values come from docs/stopping.md: the model is told that
the tool was interrupted, and the hooks fire again. All else must be as in plain Strands.
"""

import asyncio
from contextlib import contextmanager

from strands.telemetry.metrics import ToolMetrics

from strands_belay.contract.journal.messages import error_result
from strands_belay.engine.steps.agent_invocation import invocation_of

INTERRUPTED = "This call was interrupted before it finished. It may have partly taken effect."
NO_PERMIT = ("stop", "budget")
"""A budget that a parallel agent has spent stops the run, and so refuses permits too."""


def refusable(body, cause):
    """A tool's body that a "stop" or a "budget" may cut short. The plain side then does so too."""

    def run(context, value):
        plan = context.agent.model.plan
        label = context.tool_use["input"]["label"]
        call = (plan.name, label, plan.count("refusable", label))
        if plan.world.is_plain and call in plan.world.cut_short:
            # Strands is about to count this result, and it never saw the call that was cut short.
            counted, use = context.agent.event_loop_metrics.tool_metrics, context.tool_use
            counts = counted.setdefault(use["name"], ToolMetrics(use))
            counts.call_count, counts.error_count = counts.call_count - 1, counts.error_count - 1
            return error_result(context.tool_use["toolUseId"], INTERRUPTED)
        mark(plan, label)
        with _if_refused(plan, label, cause, call):
            return body(context, value)

    return run


def in_a_hook(plan):
    """If a stop cuts this short, what was noted since `mark_hooks` is to come again."""
    return _if_refused(plan, "hooks", NO_PERMIT, plan.name)


def mark_hooks(plan, event):
    """A pass that a hook has asked for is recorded with its own first step, and not before."""
    mark(plan, "hooks")
    invocation, notes = invocation_of(event.agent), plan.world.notes.get(plan.name)
    if invocation and invocation.model_call and notes and notes[-1][0] == "AfterInvocationEvent":
        plan.world.marks[plan.name, "hooks"][0][plan.name] -= 1


def mark(plan, label):
    world = plan.world
    # A direct call's notes have a sequence of their own while other calls can run beside it.
    names = [plan.name, *[f"{plan.name}, call echo"] * plan.calls_directly(label)]
    lengths = {name: len(world.notes.get(name, ())) for name in names}
    world.marks[plan.name, label] = lengths, world.counts[plan.name, "cancel_invocation"]


@contextmanager
def _if_refused(plan, label, cause, call):
    world = plan.world
    try:
        yield
    except asyncio.CancelledError:
        if world.move.startswith(cause):
            world.cut_short.add(call)
            lengths, world.counts[plan.name, "cancel_invocation"] = world.marks[plan.name, label]
            for name, length in lengths.items():
                del world.notes[name][length:]
        raise
