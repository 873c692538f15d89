"""Checks that stories stay apart. Each owner's work is a story of its own."""

import json

from tests.chaos import script
from tests.chaos.checks.evidence import reply_of


def nothing_crosses_between_runs(it):
    story = it.story
    # A caller rightly hears the answers of the remote tasks that it gave.
    replies = {*it.requests, *(request.reply for request in it.prompted)}
    heard = [
        (f"a model request of {request.run}", request.heard) for request in it.requests.values()
    ]
    heard += [(f"the state that {record.call} saw", record.heard) for record in it.returns]
    heard += [(f"a tool of {call.run}", [reply_of(call)]) for call in [*it.calls, *it.reads]]
    heard += [(f"the conversation {story.conversation}", _marks(story.remembered))]
    for seen in it.runs:
        heard.append((f"the messages of {seen.id}", _marks(seen.messages)))
        heard.append(
            (f"the events of {seen.id}", _marks([text for run, _, text in it.steps if run is seen]))
        )
    for place, marks in heard:
        foreign = [m for m in marks if m not in replies and not script.is_under(m, story.name)]
        if foreign:
            yield f"{place} holds {foreign}, from another story"


def _marks(value):
    return script.marks(json.dumps(value))


def another_owner_finds_nothing(it):
    for request, status in it.story.probes:
        if status != 404:
            yield f"{request} got {status} for another owner's work"
