"""Belay's promises, each held against the ledger and against what a story was told.

A check yields one line for each violation.
"""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from strands_belay.contract.cursors import Cursor
from strands_belay.contract.repairs import NOT_RUN, UNKNOWN
from tests.cases.support import contents
from tests.chaos import script
from tests.support import assert_valid, said, watched_text

_SHOWN_AS = {"cancel": "CANCELED", "terminate": "TERMINATED"}


class Evidence:
    """One story, with the part of the ledger that is about its runs."""

    def __init__(self, story, records):
        self.story, self.runs = story, story.runs
        self.agents = [seen for seen in story.runs if seen.agent != "pipeline"]
        ids = {seen.id for seen in story.runs}
        ours = [record for record in records if getattr(record, "run", None) in ids]
        self.requests = {record.reply: record for record in ours if record.kind == "request"}
        self.calls = [record for record in ours if record.kind == "call"]
        self.stamps = [record for record in ours if record.kind == "once"]
        edits = {seen.id: seen.edits for seen in story.runs}
        for request in self.requests.values():
            # An edit rightly asks for replies at the places of those that it dropped.
            request.place += "/edited" * edits[request.run]
        deleted = story.deletion.runs if story.deletion else []
        self.of_deleted = [record for record in records if getattr(record, "run", None) in deleted]
        self.thaws = [record for record in records if record.kind == "thaw"]
        self.returned = {record.call for record in records if record.kind == "return"}
        self.steps = [step for seen in self.agents for step in steps_of(seen)]
        """Each recorded reply: its run, its event and its text."""
        self.recorded = {
            id: event.time.timestamp()
            for _, event, text in self.steps
            for id in script.REPLY.findall(text)
        }

    def late_requests(self):
        """Those for a step that had been recorded by then, each with the time of that."""
        taken = {self.requests[id].place: (id, time) for id, time in self.recorded.items()}
        for request in self.requests.values():
            id, time = taken.get(request.place, (None, math.inf))
            if id != request.reply and time < request.time:
                yield request, time


def steps_of(seen):
    drafts = defaultdict(str)
    for event in seen.events:
        if event.type == "text":
            drafts[event.source] += event.text
        elif event.type == "step":
            yield seen, event, drafts.pop(event.source, "")
        elif event.type == "retrying":
            for source in [event.source] if event.source else list(drafts):
                drafts.pop(source, None)


def repeated(items):
    return [item for item, count in Counter(items).items() if count > 1]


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


def no_report_call_ran_twice(it):
    for call in repeated(
        record.call for record in it.calls if record.tool not in script.MAY_REPEAT
    ):
        yield f"{call} ran more than once"
    keys = {(record.call, record.key) for record in it.calls}
    for shared in repeated(part for pair in keys for part in pair):
        yield f"calls and idempotency keys do not pair up, at {shared}"


def no_recorded_reply_was_requested_again(it):
    for place in repeated(it.requests[id].place for id in it.recorded):
        yield f"two replies were recorded at {place}"
    late = list(it.late_requests())
    for request, recorded_at in late:
        if recorded_at <= request.scheduled:
            yield f"{request.place} was recorded before the attempt that asked for it again"
    # A worker that thaws cannot know that it has lost the run until it next hears from Temporal.
    for attempt, agent in repeated((request.attempt, request.agent) for request, _ in late):
        yield f"{agent} went on asking for recorded replies in the lost attempt {attempt}"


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
        request = it.requests[record.call.partition(".")[0]]
        if request.reply not in it.recorded:
            yield f"{record.call} ran in {record.run} for a reply that was never recorded"
        if request.time > stops[record.run]:
            yield f"{record.call} ran in {record.run} for a reply requested after its stop"


def every_conversation_is_valid_and_true(it):
    ran = {record.call for record in it.calls}
    for seen in it.agents:
        for source, messages in seen.messages.items():
            try:
                assert_valid(messages)
            except AssertionError:
                yield f"{seen.id} has an invalid conversation for {source!r}"
            for call, result in script.outcomes(messages).items():
                text = result["content"][0]["text"]
                if result["status"] == "success" and not (text == call and call in it.returned):
                    yield f"{seen.id} has a result for {call} that the tool never gave"
                if text in (NOT_RUN, "Refused.") and ran_in(it, seen, call):
                    yield f"{seen.id} says that {call} was not made, and it was"
                listed = unknown_calls(it)
                if text == UNKNOWN and call in ran and result["toolUseId"] not in listed:
                    yield f"{seen.id} does not list {call} among its unknown calls"
    for request in it.requests.values():
        if request.forgotten:
            yield f"{request.run} lost the agent state that {request.forgotten} had set"


def ran_in(it, seen, call):
    """In this run or one that it carries on from."""
    so_far = {earlier.id for earlier in it.runs[: it.runs.index(seen) + 1]}
    return any(record.call == call and record.run in so_far for record in it.calls)


def unknown_calls(it):
    return {call.id for seen in it.runs for call in seen.result.unknown_calls}


def no_recorded_work_is_lost(it):
    for seen, event, text in it.steps:
        # An agent that is a tool starts afresh for each call.
        if event.source == "aide":
            continue
        holders = [seen.messages.get(event.source, [])]
        if seen.replaced:
            if text in "\n".join(said(it.story.remembered, "assistant")):
                yield f"{text[:18]} of {seen.id} was replaced, and is still remembered"
        elif it.story.turns:
            holders.append(it.story.remembered)
        elif it.runs[0].agent != "pipeline":
            holders.append(it.runs[-1].messages.get(event.source, []))
        if any("\n".join(said(messages, "assistant")).count(text) != 1 for messages in holders):
            yield f"{text[:18]} of {seen.id} is not once in each conversation that follows it"
    for seen in it.agents:
        kept = script.outcomes([m for messages in seen.messages.values() for m in messages])
        good = {result["toolUseId"] for result in kept.values() if result["status"] == "success"}
        for event in seen.events:
            done = event.type == "tool_finished" and event.tool.status == "success"
            if (
                done
                and event.tool.name not in script.ONCE
                and "aide" not in event.tool.path
                and event.tool.id not in good
            ):
                yield f"{seen.id} lost the result of {event.tool.id}"


def each_watcher_saw_the_result(it):
    answers = {it.requests[id].text for id in it.recorded if it.requests[id].final}
    for seen in it.runs:
        result, text = seen.result, watched_text(seen.events)
        if seen.events != seen.reread:
            yield f"the live watcher of {seen.id} saw other events than a later reader"
        if any(Cursor.parse(a.cursor) >= Cursor.parse(b.cursor) for a, b in pairwise(seen.events)):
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
        if (result.steps, result.usage.total_tokens) != (steps, steps * cost):
            yield f"{seen.id} recorded {steps} steps, and reports {result.steps}, {result.usage}"
        allowed = limits and (limits.steps or math.ceil(limits.tokens / cost))
        if limits and (result.status, result.steps) != ("stopped", allowed):
            yield f"{seen.id} is {result.status} after {result.steps} steps, with {limits}"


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


def only_approved_calls_ran(it):
    for record in it.calls:
        answer, time = it.story.answers.get(record.call, (None, math.inf))
        if record.tool == "wire" and not (answer == "yes" and time < record.time):
            yield f"{record.call} ran in {record.run} with the answer {answer}"
    for call in repeated(it.story.accepted):
        yield f"two answers about {call} were accepted"


def turns_were_taken_in_order(it):
    if not it.story.turns:
        return
    heard, places = "\n".join(said(it.story.remembered)), []
    try:
        assert_valid(it.story.remembered)
    except AssertionError:
        yield "the conversation is invalid"
    for turn in it.story.turns:
        is_kept = turn.seen.result.status != "failed" and not turn.seen.replaced
        if heard.count(turn.prompt) != is_kept:
            yield f"{turn.prompt} ({turn.if_busy}) is there {heard.count(turn.prompt)} times"
        elif is_kept and turn.if_busy in ("queue", "interrupt", "replace"):
            places.append(heard.index(turn.prompt))
    if places != sorted(places):
        yield f"the turns are out of order: {script.TASK.findall(heard)}"
    speakers = [seen.id for seen, event, _ in sorted(it.steps, key=lambda step: step[1].time)]
    for id in repeated(after for before, after in pairwise([None, *speakers]) if before != after):
        yield f"another turn took a step in the middle of {id}"


def an_edit_leaves_one_conversation(it):
    edits = [turn.seen for turn in it.story.turns if turn.if_busy == "replace"]
    if not edits:
        return
    if (fates := sorted(seen.result.status for seen in edits)) != ["completed", "failed"]:
        yield f"two edits of one turn are {fates}"
    kept = [seen for seen in it.runs if seen.result.status != "failed" and not seen.replaced]
    listed = [(turn.run_id, turn.answer) for turn in it.story.listed]
    if listed != [(seen.id, seen.result.text) for seen in kept]:
        yield f"the conversation lists the turns {listed}"


def a_delete_leaves_nothing(it):
    if not (deletion := it.story.deletion):
        return
    for id in deletion.left:
        yield f"{id} is left after the delete"
    asked = {record.reply: record.time for record in it.of_deleted if record.kind == "request"}
    calls = [record for record in it.of_deleted if record.kind == "call"]
    for record in calls:
        if asked[record.call.partition(".")[0]] > deletion.time:
            yield f"{record.call} ran in {record.run} for a reply requested after the delete"
    for call in repeated(record.call for record in calls if record.tool not in script.MAY_REPEAT):
        yield f"{call} ran more than once"
    heard = [task for task, _ in script.TASK.findall("\n".join(said(it.story.remembered)))]
    if not heard == [turn.run_id for turn in it.story.listed] == [seen.id for seen in it.runs]:
        yield f"a new conversation of that name has the turns {heard}"


def a_program_calls_each_function_once(it):
    if it.story.kind != "program":
        return
    is_unknown = any(call.name == "stamp" for seen in it.runs for call in seen.result.unknown_calls)
    was_stopped = any(seen.result.stop for seen in it.runs)
    if len(it.stamps) > 1 or not (it.stamps or is_unknown or was_stopped):
        yield f"a `once` function ran {len(it.stamps)} times"


def the_session_holds_the_conversation(it):
    if it.story.kind == "session":
        stored, said = contents(it.story.stored), contents(it.runs[-1].messages[""])
        if stored != said:
            yield f"the store has {len(stored)} messages that are not the run's {len(said)}"


def children_end_with_their_pipeline(it):
    if it.runs[0].agent != "pipeline":
        return
    parent, *children = it.runs
    if parent.result.status == "completed" and len(children) != 4:
        yield f"{parent.id} completed with {len(children)} children"
    for child in children:
        if child.events[-1].time > parent.events[-1].time:
            yield f"{child.id} outlived its pipeline"


CHECKS = (
    every_run_ends_once,
    no_report_call_ran_twice,
    no_recorded_reply_was_requested_again,
    every_call_was_cleared_before_any_stop,
    every_conversation_is_valid_and_true,
    no_recorded_work_is_lost,
    each_watcher_saw_the_result,
    usage_and_budgets_add_up,
    each_steer_was_read_once,
    only_approved_calls_ran,
    turns_were_taken_in_order,
    an_edit_leaves_one_conversation,
    a_delete_leaves_nothing,
    a_program_calls_each_function_once,
    the_session_holds_the_conversation,
    children_end_with_their_pipeline,
)
