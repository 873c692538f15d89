"""What one side of a story saw, and how that differs from what the other side saw."""

import asyncio
import re
from collections import Counter, defaultdict
from itertools import zip_longest

from strands_belay.contract.wire import for_callers
from strands_belay.engine.steps.scope import current_scope
from tests.differential.switches import SWITCHED_OFF
from tests.programs.support import Rows

_DIRECT_CALL_ID = re.compile(r"(tooluse_\w+_)\d{9}")
_UUID_OR_TIME = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+")
# A reply that uses one id twice is told of the first use's task, however far that has got.
_STATUS_AT_DISPATCH = re.compile(r"(?<=nStatus: )\w+(?=\\+n\\+nThe task is running)")


class World:
    """All that is outside the agents, and so outlives a move: the notes, and services' counts."""

    def __init__(self, *, is_plain=False, move="", cut_short=()):
        self.is_plain = is_plain
        self.notes = defaultdict(list)
        """By sequence. Things that can happen at the same time are in separate sequences."""
        self.before_reply = None
        """An async function that every model awaits before it replies."""
        self.sessions = Rows()
        self.errors = []
        """Why runs failed. It is shown with a difference, and not compared."""
        self.replay_faults = []
        self.not_restored = set()
        self.stopped_the_loop = set()
        """The agents that were the first to set `stop_event_loop`, which a graph's nodes share."""
        self.counts = Counter()
        self.move, self.cut_short, self.marks = move, set(cut_short), {}
        """See `refusals.py`."""

    def note(self, sequence, kind, **fields):
        if kind not in SWITCHED_OFF and not _is_unwinding():
            kept = {name: _text(it) for name, it in fields.items() if name not in SWITCHED_OFF}
            self.notes[sequence].append((kind, kept))

    def note_questions(self, questions, as_json=lambda reason: reason):
        for question in questions:
            self.note(f"questions {question.name} {_text(as_json(question.reason))}", "question")

    @property
    def has_questions(self):
        return any(sequence.startswith("questions ") for sequence in self.notes)

    async def answer(self, interrupts):
        """In plain Strands. A caller of Belay gets each reason as JSON, so it is noted as that."""
        # Strands leaves an interrupted sub-agent's tool for asyncio to close, and the tool is
        # locked until then. A person always gives the event loop these few turns.
        for _ in range(20):
            await asyncio.sleep(0)
        self.note_questions(interrupts, for_callers)
        answers = [{"interruptId": it.id, "response": answer_to(it)} for it in interrupts]
        return [{"interruptResponse": it} for it in answers]

    def note_sessions(self):
        if stored := self.sessions.read_agent("one", "default"):
            said = [it.to_message() for it in self.sessions.list_messages("one", "default")]
            self.note("session", "store", messages=said, state=stored.state)

    def copy(self):
        """A world with the counts that this one has now, and no notes."""
        other = World(move=self.move, cut_short=self.cut_short)
        other.counts, other.marks = self.counts.copy(), dict(self.marks)
        return other

    def count(self, *key):
        """How many times this was called with that key before."""
        self.counts[key] += 1
        return self.counts[key] - 1


def answer_to(question):
    return {"z": "yes", "about": question.name, "a": 1.0}


def _is_unwinding():
    """A stop ends its run, so hooks hear of it. Plain Strands has no stop to compare that with."""
    scope = current_scope.get()
    return (
        scope
        and scope.tree.attempt.lifecycle.is_interrupted
        and scope.tree.attempt.lifecycle.ends_the_run
    )


def _text(value):
    """Python's own notation tells 1, 1.0 and True apart, keeps order, and lets NaN equal NaN."""
    text = _DIRECT_CALL_ID.sub(r"\1", ascii(_without_random_parts(value)))
    return _STATUS_AT_DISPATCH.sub("*", _UUID_OR_TIME.sub("*", text))


def _without_random_parts(value):
    if type(value) is list:
        return [_without_random_parts(item) for item in value]
    if type(value) is not dict:
        return value
    if "role" in value and "content" in value:
        value = {key: item for key, item in value.items() if key != "tracking_id"}
        if "metadata" in value:
            value["metadata"] = {k: v for k, v in value["metadata"].items() if k != "metrics"}
    return {key: _without_random_parts(item) for key, item in value.items()}


def differences(plain, belay):
    """The first difference in each sequence of notes. Later ones mostly follow from the first."""
    found = []
    for sequence in sorted({*plain.notes, *belay.notes}):
        sides = plain.notes.get(sequence, []), belay.notes.get(sequence, [])
        if (place := _first_difference(*sides)) is not None:
            found.append(f"{sequence}, note {place}: {_describe(*sides, place)}")
    return found


def _first_difference(one, other):
    return next((at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b), None)


def _describe(plain, belay, place):
    kinds = [[kind for kind, _ in side] for side in (plain, belay)]
    if kinds[0][place : place + 1] != kinds[1][place : place + 1]:
        what = "other things happen from here"
        shown = [", ".join(side[place : place + 6]) or "nothing" for side in kinds]
    else:
        (kind, expected), (_, actual) = plain[place], belay[place]
        name = next(it for it in {**expected, **actual} if expected.get(it) != actual.get(it))
        what, texts = f"{name} of {kind}", [it.get(name, "nothing") for it in (expected, actual)]
        start = max(_first_difference(*texts) - 100, 0)
        shown = [("..." if start else "") + text[start : start + 300] for text in texts]
    return f"{what}\n  plain: {shown[0]}\n  Belay: {shown[1]}"
