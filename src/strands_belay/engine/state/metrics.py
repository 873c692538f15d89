"""Saves the totals in an agent's `event_loop_metrics`, and puts them back.

The traces and the figures of each earlier cycle are left out. They grow for as long as a
conversation lasts, and a trace holds a tool's result as it was before any hook redacted it.
The lists of invocations and cycles keep their lengths and sums, since hooks set limits by those.
"""

from typing import Any

from strands.telemetry.metrics import (
    AgentInvocation,
    EventLoopCycleMetric,
    EventLoopMetrics,
    ToolMetrics,
)

from strands_belay.contract.journal.entries import TOKENS
from strands_belay.contract.journal.messages import blocks_of
from strands_belay.contract.wire import Json

_USAGE, _CYCLES, _TOOL, _EARLIER = "usage", "cycles", "tool.", "earlier"


def save(metrics: EventLoopMetrics, uncounted: Any = None) -> Json:
    """`uncounted` is a reply that Strands is about to count. The form is terse, for each step."""
    if not metrics.agent_invocations:
        return {}
    more = uncounted.usage if uncounted else {}
    latency = metrics.accumulated_metrics["latencyMs"]
    latency += uncounted.metrics.get("latencyMs", 0) if uncounted else 0
    saved = {
        _TOOL + name: [it.success_count, it.error_count, round(it.total_time, 3)]
        for name, it in list(metrics.tool_metrics.items())
    }
    earlier, latest = len(metrics.agent_invocations) - 1, metrics.agent_invocations[-1]
    if earlier:
        saved[_EARLIER] = [earlier, metrics.cycle_count - len(latest.cycles)]
    return saved | {
        _CYCLES: [metrics.cycle_count, round(sum(metrics.cycle_durations), 3), latency],
        _USAGE: [
            [it.get(key, 0) + more[key] if key in more else it.get(key) for key in TOKENS]
            for it in _usages(metrics)
        ],
    }


def load(metrics: EventLoopMetrics, saved: Json, messages: list[Any]) -> None:
    if not saved:
        return
    total, of_the_invocation, of_the_cycle = map(_as_usage, saved[_USAGE])
    metrics.cycle_count, seconds, metrics.accumulated_metrics["latencyMs"] = saved[_CYCLES]
    metrics.accumulated_usage.update(total)
    metrics.cycle_durations[:] = [seconds]
    invocations, cycles = saved.get(_EARLIER, (0, 0))
    latest_cycles = _cycles(
        metrics.cycle_count - cycles - 1, _less(of_the_invocation, of_the_cycle)
    )
    latest_cycles += [EventLoopCycleMetric("", of_the_cycle)] * (metrics.cycle_count > cycles)
    rest = _less(total, of_the_invocation)
    metrics.agent_invocations[:] = [
        *[AgentInvocation(_cycles(cycles, rest), rest)][:invocations],
        *[AgentInvocation()] * (invocations - 1),
        AgentInvocation(latest_cycles, of_the_invocation),
    ]
    uses = [it["toolUse"] for message in messages for it in blocks_of(message) if "toolUse" in it]
    latest = {use["name"]: use for use in uses}
    for key, counts in saved.items():
        if key.startswith(_TOOL):
            name, (successes, errors, seconds) = key.removeprefix(_TOOL), counts
            use: Any = latest.get(name, {"name": name})
            metrics.tool_metrics[name] = ToolMetrics(
                use, successes + errors, successes, errors, seconds
            )


def take_back(metrics: EventLoopMetrics, reply: Json) -> None:
    """Strands is about to be given this reply again, and will count it again."""
    counted = reply.get("metadata", {})
    metrics.accumulated_metrics["latencyMs"] -= counted.get("metrics", {}).get("latencyMs", 0)
    for usage in _usages(metrics):
        for key in usage.keys() & counted.get("usage", {}).keys():
            usage[key] -= counted["usage"][key]


def continue_the_invocation(metrics: EventLoopMetrics, *, repeats_a_cycle: bool) -> None:
    """Strands takes a restored invocation for a new one, and its first cycle for a new cycle."""
    if len(metrics.agent_invocations) < 2:
        return
    metrics.agent_invocations.pop()
    if not repeats_a_cycle:
        return

    def start_cycle(attributes: Json) -> Any:
        del vars(metrics)["start_cycle"]
        cycles = metrics.agent_invocations[-1].cycles
        if not cycles:
            return metrics.start_cycle(attributes)
        metrics.cycle_count -= 1
        usage, started = cycles.pop().usage, metrics.start_cycle(attributes)
        cycles[-1].usage = usage
        return started

    vars(metrics)["start_cycle"] = start_cycle


def _cycles(count: int, usage: Any) -> list[EventLoopCycleMetric]:
    """The first has all of `usage`. The others are one object, so that a long list is cheap."""
    first, empty = (EventLoopCycleMetric("", it) for it in (usage.copy(), _less(usage, usage)))
    return [first, *[empty] * (count - 1)] if count > 0 else []


def _less(usage: Any, part: Any) -> Any:
    return {key: count - part.get(key, 0) for key, count in usage.items()}


def _usages(metrics: EventLoopMetrics) -> list[Any]:
    """Those of the agent's life, of its latest invocation and of its latest cycle."""
    latest = metrics.agent_invocations[-1]
    of_the_cycle = latest.cycles[-1].usage if latest.cycles else dict.fromkeys(list(TOKENS)[:3], 0)
    return [metrics.accumulated_usage, latest.usage, of_the_cycle]


def _as_usage(counts: list[int | None]) -> Any:
    return {key: count for key, count in zip(TOKENS, counts, strict=False) if count is not None}
