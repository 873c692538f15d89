"""Checks of the messages that runs, conversations and sessions keep."""

from itertools import groupby, pairwise

from strands_belay.contract.journal.repairs import NOT_RUN, UNKNOWN
from tests.chaos import script
from tests.chaos.checks.evidence import repeated
from tests.endings import contents
from tests.support import assert_valid, blocks, said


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
        kept = blocks([m for messages in seen.messages.values() for m in messages], "toolResult")
        good = {result["toolUseId"] for result in kept if result["status"] == "success"}
        for event in seen.events:
            done = event.type == "tool_finished" and event.tool.status == "success"
            if (
                done
                and event.tool.name not in script.ONCE
                and "aide" not in event.tool.path
                and event.tool.id not in good
            ):
                yield f"{seen.id} lost the result of {event.tool.id}"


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


def a_conversation_outlives_its_turns(it):
    heard = [task for task, _ in script.TASK.findall("\n".join(said(it.story.remembered)))]
    taken = [*it.story.expired, *(seen.id for seen in it.runs)]
    if it.story.expired and not heard == [turn.run_id for turn in it.story.listed] == taken:
        yield f"the conversation remembers the turns {heard}, and lists {len(it.story.listed)}"


def the_session_holds_the_conversation(it):
    if it.story.kind == "session":
        stored, said = contents(it.story.stored), contents(it.runs[-1].messages[""])
        if stored != said:
            yield f"the store has {len(stored)} messages that are not the run's {len(said)}"


def a_swarm_follows_its_handoffs(it):
    if it.story.kind != "swarm":
        return
    last, members = it.runs[-1], script.MEMBERS["swarm"]
    speakers = [source for source, _ in groupby(event.source for _, event, _ in it.steps)]
    if speakers != members[: len(speakers)]:
        yield f"the members spoke in the order {speakers}"
    for member in speakers if last.result.status == "completed" else ():
        for use, result in script.answered(last.messages[member], "handoff_to_agent"):
            if result["status"] == "success" and use["input"]["agent_name"] not in speakers:
                yield f"{member} handed over to a member that never spoke"
