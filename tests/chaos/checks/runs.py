"""Checks of how runs end, and of what their watchers and their budgets say."""

import math

from tests.chaos import script
from tests.chaos.checks import live_text
from tests.chaos.checks.evidence import repeated
from tests.support import said, watched_text

_SHOWN_AS = {"cancel": "CANCELED", "terminate": "TERMINATED"}


def every_run_ends_once(it):
    refusable = {turn.seen.id for turn in it.story.turns if turn.if_busy in ("reject", "replace")}
    for seen in it.runs:
        result, endings = seen.result, [e.result for e in seen.events if e.type == "finished"]
        if endings != [result] or seen.events[-1].type != "finished" or seen.late_result != result:
            yield f"{seen.id} has the endings {[*endings, result, seen.late_result]}"
        cause = result.stop.cause if result.stop else None
        # A pipeline passes every kind of stop on as a request.
        asked = {"request"} if seen.parent and seen.parent.causes else seen.causes
        if cause and cause not in asked:
            yield f"{seen.id} was stopped for {cause}, which nobody asked for"
        if seen.stopped_at and not cause:
            yield f"{seen.id} took a stop and is {result.status}"
        refused = seen.id in refusable and result.error_type == "ConflictError"
        if result.status == "failed" and not refused:
            yield f"{seen.id} failed: {result.error}"
        shown = "FAILED" if result.status == "failed" else _SHOWN_AS.get(cause, "COMPLETED")
        if seen.temporal_status != shown:
            yield f"{seen.id} is {result.status} ({cause}), and {seen.temporal_status} in Temporal"
        for failure, worker, began, ended in seen.task_failures:
            # Temporal's SDK takes a freeze in the middle of a task for a deadlock, and retries it.
            frozen = any(
                worker.startswith(f"{thaw.victim}@") and began < thaw.time < ended + 1
                for thaw in it.thaws
            )
            if not (frozen and "TMPRL1101" in failure):
                yield f"{seen.id} had a workflow task fail: {failure}"


def no_recorded_reply_was_requested_again(it):
    for place in repeated(it.requests[id].place for id in it.recorded):
        yield f"two replies were recorded at {place}"
    late = list(it.late_requests())
    for request, recorded_at in late:
        if recorded_at <= request.scheduled:
            yield f"{request.place} was recorded before the attempt that asked for it again"
    # A worker that thaws cannot know that it has lost the run until it next hears from Temporal.
    # Read-only steps wait for no permit, so it can take several of those in that time.
    waiting = [request for request, _ in late if request.agent != "reader"]
    for attempt, agent in repeated((request.attempt, request.agent) for request in waiting):
        yield f"{agent} went on asking for recorded replies in the lost attempt {attempt}"


def each_watcher_saw_the_result(it):
    answers = {it.requests[id].text for id in it.recorded if it.requests[id].final}
    for seen in it.runs:
        result, text = seen.result, watched_text(seen.events)
        if live_text.common_part(seen.events) != live_text.common_part(seen.reread):
            yield f"the live watcher of {seen.id} saw other events than a later reader"
        if not live_text.rise(event.cursor for event in seen.events):
            yield f"the cursors of {seen.id} do not rise"
        if result.status != "completed":
            if text != result.text:
                yield f"{seen.id} has the text {result.text!r}, and its watcher {text!r}"
        # Its result is the answer alone, which the run that it resumes may have recorded.
        elif not result.steered_into and (
            result.text not in answers or (result.steps and not text.endswith(result.text))
        ):
            yield f"{seen.id} has the answer {result.text!r}, and its watcher {text!r}"
    whole = {request.text for request in it.requests.values()}
    for seen, _, text in it.steps:
        if text not in whole:
            yield f"the watcher of {seen.id} saw a reply that the model never gave: {text!r}"


def usage_and_budgets_add_up(it):
    cost = sum(script.TOKENS)
    for seen in it.runs:
        result, limits = seen.result, seen.limits
        owners = it.agents if seen.agent == "pipeline" else [seen]
        steps = sum(owner in owners for owner, _, _ in it.steps)
        # Under a limit on tokens, a reply that was cut short counts as an estimate.
        cut = [
            id
            for id, asked in it.requests.items()
            if asked.run == seen.id and id not in it.recorded
        ]
        may_estimate = cut and it.story.kind == "budget" and (not limits or limits.tokens)
        estimated = result.usage.total_tokens - steps * cost
        if result.steps != steps or estimated < 0 or (estimated and not may_estimate):
            yield f"{seen.id} recorded {steps} steps, and reports {result.steps}, {result.usage}"
        allowed = limits and (limits.steps or math.ceil(limits.tokens / cost))
        if limits and estimated > 0 and result.usage.total_tokens >= limits.tokens:
            allowed = min(allowed, steps)
        if limits and (result.status, result.steps) != ("stopped", allowed):
            yield f"{seen.id} is {result.status} after {result.steps} steps, with {limits}"


def an_allowance_is_used_up_and_not_passed(it):
    if it.story.allowance is None:
        return
    (recorded, counted), stop = it.story.allowance, it.runs[0].result.stop
    # A terminate can fall between the ledger's hearing of a reply and the run's record of it.
    unrecorded = (0, 1) if stop and stop.cause == "terminate" else (0,)
    if counted != script.ALLOWANCE or counted - recorded not in unrecorded:
        yield f"with {script.ALLOWANCE} steps allowed, {recorded} were taken and {counted} counted"


def each_steer_was_read_once(it):
    last = it.runs[-1]
    for steer, fate in it.story.steers.items():
        read = "\n".join(said(last.messages[""])).count(steer)
        count = read + last.result.unread_steers.count(steer)
        if count not in {"taken": [1], "refused": [0], "in doubt": [0, 1]}[fate]:
            yield f"{steer} was {fate}, and is there {count} times"
        heard = any(steer in it.requests[id].steers for id in it.recorded)
        if count and last.result.status == "completed" and not heard:
            yield f"{last.id} completed with no reply to {steer}"
    for request in it.requests.values():
        for steer in repeated(request.steers):
            yield f"a model call of {request.run} was given {steer} twice"


def a_run_is_resumed_once(it):
    for first, second in it.story.second_resumes:
        if first != second:
            yield f"a second resume gave {second}, and the first {first}"


def children_end_with_their_pipeline(it):
    if it.runs[0].agent != "pipeline":
        return
    parent, *children = it.runs
    if parent.result.status == "completed" and len(children) != 4:
        yield f"{parent.id} completed with {len(children)} children"
    for child in children:
        if child.events[-1].time > parent.events[-1].time:
            yield f"{child.id} outlived its pipeline"
