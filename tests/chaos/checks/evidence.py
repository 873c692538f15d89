"""What the checks are given: a story, and the ledger's lines about it."""

import math
from collections import Counter, defaultdict
from types import SimpleNamespace

from tests.chaos import script


class Evidence:
    """One story, with the part of the ledger that is about its runs."""

    def __init__(self, story, records):
        self.story, self.runs = story, story.runs
        self.agents = [seen for seen in story.runs if seen.agent != "pipeline"]
        ids = {seen.id for seen in story.runs}
        ours = [record for record in records if getattr(record, "run", None) in ids]
        self.requests = {record.reply: record for record in ours if record.kind == "request"}
        for record in records:
            if record.kind == "call" and not record.run and reply_of(record) in self.requests:
                ours.append(SimpleNamespace(**vars(record) | {"run": self._run_that_made(record)}))
        calls = [record for record in ours if record.kind == "call"]
        self.calls = [record for record in calls if record.tool not in script.READ_ONLY]
        """Those that have effects."""
        self.reads = [record for record in calls if record.tool in script.READ_ONLY]
        self.returns = [
            it for it in records if it.kind == "return" and reply_of(it) in self.requests
        ]
        self.prompted = [
            it for it in records if it.kind == "request" and script.is_under(it.task, story.name)
        ]
        """The requests that answer this story's prompts, whichever run made them."""
        self.survivors = [
            it
            for it in records
            if it.kind == "survivor" and (it.of in ids or it.of in self.requests)
        ]
        self.released = {it.victim for it in records if it.kind == "worker" and it.released}
        """The process ids of the workers that ran the released version."""
        self.sleeps = [record for record in ours if record.kind == "sleep"]
        self.stamps = [record for record in ours if record.kind == "once"]
        edits = {seen.id: seen.edits for seen in story.runs}
        for request in self.requests.values():
            # An edit rightly asks for replies at the places of those that it dropped.
            request.place = request.place.removesuffix("/edited") + "/edited" * edits[request.run]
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

    def _run_that_made(self, call):
        """A tool in another process does not know its run. This is the last one that cleared it."""
        cleared = [
            seen.id
            for seen in self.runs
            for event in seen.events
            if event.type == "tool_started"
            and (event.input or {}).get("call") == call.call
            and event.time.timestamp() < call.time
        ]
        return cleared[-1] if cleared else self.requests[reply_of(call)].run

    def late_requests(self):
        """Those for a step that had been recorded by then, each with the time of that."""
        taken = {self.requests[id].place: (id, time) for id, time in self.recorded.items()}
        for request in self.requests.values():
            id, time = taken.get(request.place, (None, math.inf))
            if id != request.reply and time < request.time:
                yield request, time


def reply_of(record):
    """The id of the reply that asked for a tool call."""
    return record.call.partition(".")[0]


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
