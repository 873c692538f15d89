"""Checks of which tool calls ran, and how often."""

import math
from collections import Counter

from strands_belay.contract.journal.repairs import explain
from tests.chaos import script
from tests.chaos.checks.evidence import repeated, reply_of

_CLOCK_SECONDS = 0.75
"""A skewed worker learns Temporal's time from its task, which the fault `lag` delays."""


def no_report_call_ran_twice(it):
    for call in repeated(
        record.call for record in it.calls if record.tool not in script.MAY_REPEAT
    ):
        yield f"{call} ran more than once"
    keys = {(record.call, record.key) for record in it.calls}
    for shared in repeated(part for pair in keys for part in pair):
        yield f"calls and idempotency keys do not pair up, at {shared}"


def every_call_was_cleared_before_any_stop(it):
    cleared = Counter()
    for seen in it.agents:
        for event in seen.events:
            if event.type == "stopping":
                break
            if event.type == "tool_started" and event.input:
                cleared[seen.id, event.input.get("call")] += 1
    for run, call in Counter((record.run, record.call) for record in it.calls) - cleared:
        yield f"{call} ran in {run} more often than it was cleared"
    stops = {seen.id: seen.stopped_at or math.inf for seen in it.runs}
    for record in it.calls:
        request = it.requests[reply_of(record)]
        if request.reply not in it.recorded:
            yield f"{record.call} ran in {record.run} for a reply that was never recorded"
        if request.time > stops[record.run]:
            yield f"{record.call} ran in {record.run} for a reply requested after its stop"


def only_approved_calls_ran(it):
    for record in it.calls:
        answer, time = it.story.answers.get(record.call, (None, math.inf))
        if record.tool == "wire" and not (answer == "yes" and time < record.time):
            yield f"{record.call} ran in {record.run} with the answer {answer}"
    for call in repeated(it.story.accepted):
        yield f"two answers about {call} were accepted"


def a_program_calls_each_function_once(it):
    if it.story.kind != "program":
        return
    is_unknown = any(call.name == "stamp" for seen in it.runs for call in seen.result.unknown_calls)
    was_stopped = any(seen.result.stop for seen in it.runs)
    if len(it.stamps) > 1 or not (it.stamps or is_unknown or was_stopped):
        yield f"a `once` function ran {len(it.stamps)} times"


def effects_follow_only_recorded_steps(it):
    """Read-only steps can be lost, but not once a call with effects has been built on them."""
    # A stopped run keeps the text of the reply that was cut short, and its resume hears that.
    stopped = "".join(seen.result.text for seen in it.runs if seen.result.stop)
    kept = {*it.recorded, *script.REPLY.findall(stopped)}
    for record in it.calls:
        for id in it.requests[reply_of(record)].heard:
            if id in it.requests and id not in kept:
                yield f"{record.call} ran after the reply {id}, which was never recorded"
    for seen in it.runs:
        for call in seen.result.unknown_calls:
            if call.name in script.READ_ONLY and seen.result.status == "completed":
                yield f"{seen.id} did not run the read-only call {call.id} again"


def no_sleep_ends_early(it):
    """One that ends an hour late shows as a story that does not end."""
    began = {record.call: record for record in reversed(it.sleeps)}
    for record in it.calls:
        if (sleep := began.get(record.call)) and (
            took := record.time - sleep.time
        ) < sleep.seconds - _CLOCK_SECONDS:
            yield f"{record.call} slept for {took:.1f} s of {sleep.seconds}"


def a_drain_cuts_no_call(it):
    """A call that may be repeated is run again, so the model is never told this of any."""
    for seen in it.agents:
        for messages in seen.messages.values():
            for call, result in script.outcomes(messages).items():
                if result["content"][0]["text"] == explain("unknown", "shutdown"):
                    yield f"a drain cut {call} of {seen.id} short"


def no_tool_process_is_left(it):
    for record in it.survivors:
        yield f"the process {record.victim} of {record.of} still ran after every story had ended"
