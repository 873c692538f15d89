"""Laws that hold for any input: of the wire encoding, chunks, cursors, transcript and fold."""

import copy
import json
import random
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from strands_belay import Event, InvalidRequestError, Transcript
from strands_belay.contract import sizes
from strands_belay.contract.journal import chunks, fold, messages, repairs
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal.state import FORMAT, Checkpoint, Failure, State
from strands_belay.contract.views import readings
from strands_belay.contract.views.cursors import Cursor
from strands_belay.contract.views.transcript import KEPT_CHARACTERS
from strands_belay.contract.wire import decode, encode, for_callers, size_of, to_bytes
from tests.support import assert_valid, blocks

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

# A high surrogate before a low one is left out: JSON reads those two as one character.
texts = st.text(st.characters() | st.sampled_from('\udcff\x00\n"\\ 🧗'), max_size=12)
keys = texts | st.sampled_from(["$base64", "$$base64", "$", "$$", "$result", "$ref"])
plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts


def nested(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2),
        max_leaves=8,
    )


def through_json(value):
    return json.loads(json.dumps(value))


def event(fields):
    return Event(cursor="0-1-0", time=datetime.fromtimestamp(0, UTC), **fields)


@seeded
@given(nested(plain | st.binary(max_size=8)))
@example({"$base64": "aGk="})
@example({"$base64": b"hi"})
def test_any_value_comes_back_from_the_wire_unchanged(value):
    assert decode(through_json(encode(value))) == value
    assert decode(json.loads(to_bytes(encode(value)))) == value


@seeded
@given(nested(plain | st.binary(max_size=8)))
@example({"$base64": "aGk="})
@example({"$$gt": {"$gt": {"$tuple": []}}})
def test_what_a_caller_gets_can_be_sent_back(value):
    assert decode(through_json(for_callers(value))) == value


@seeded
@given(nested(plain | st.binary(max_size=8)))
def test_encoding_twice_takes_decoding_twice(value):
    assert decode(decode(encode(encode(value)))) == value


@settings(seeded, max_examples=25)
@given(st.integers(0, 6), st.integers(-40, 40), texts, st.randoms())
@example(1, 0, "", random.Random(0))
def test_a_parcel_fits_and_counts_once_in_any_order_of_its_parts(units, more, tail, chance):
    size = max(0, units * sizes.INLINE + more)
    text = random.Random(size).randbytes(size).hex()[:size] + tail
    parts, rest, _ = chunks.pack([e.Text(text=text).wire()])
    assert all(size_of(part.wire()) < 512 * sizes.KIB for part in parts)
    assert size_of(rest) <= sizes.INLINE
    state = State(id="r", format=FORMAT)
    arrivals = parts[1:] * 2
    chance.shuffle(arrivals)
    for part in arrivals:
        assert fold.apply(state, part) == []
    if parts:
        assert fold.apply(state, e.parse_entry(rest[0])) == []
        fold.apply(state, parts[0])
    for entry in rest * (2 if parts else 1):
        fold.apply(state, e.parse_entry(entry))
    assert (state.checkpoint.transcript.text, state.parts) == (text, {})


counts = st.integers(0, 12) | st.integers(0, 10**9 - 1)
live_replies = st.lists(st.tuples(st.builds("m{}-{}".format, counts, counts), counts), max_size=16)
cursors = st.builds(Cursor, counts, counts, counts, live_replies.map(tuple))


@seeded
@given(cursors, cursors)
def test_cursors_keep_their_value_and_order_as_text(one, other):
    assert Cursor.parse(str(one)) == one
    assert (Cursor.parse(str(one)) < Cursor.parse(str(other))) == (tuple(one) < tuple(other))


@seeded
@given(st.text() | st.text("0123456789-+_ \n٣²") | cursors.map(lambda cursor: f"{cursor}\n"))
@example("1-2-" + "9" * 5000)
@example("1-2-٣")
def test_any_other_text_is_refused_in_one_short_line(text):
    numbers = text.split("-")
    if len(numbers) == 3 and all(n.isascii() and n.isdigit() and len(n) < 10 for n in numbers):
        assert Cursor.parse(text) == tuple(map(int, numbers))
        return
    with pytest.raises(InvalidRequestError, match="is not a cursor") as raised:
        Cursor.parse(text)
    assert "\n" not in str(raised.value) and len(str(raised.value)) < 500


@seeded
@given(st.lists(st.tuples(st.lists(texts), st.booleans())), st.lists(texts), st.integers(0, 2))
def test_a_transcript_is_the_recorded_replies_and_then_the_draft(replies, draft, padding):
    replies = [(["x" * (padding * KEPT_CHARACTERS // 2)], True), *replies]
    transcript = Transcript()
    for words, ending in [*replies, (draft, None)]:
        for word in words:
            transcript.feed(event({"type": "text", "text": word}))
            transcript.feed(event({"type": "reasoning", "text": "hm"}))
        transcript.feed(event({"type": {True: "step", False: "retrying", None: "new"}[ending]}))
    said = "\n\n".join(filter(None, ("".join(words) for words, kept in replies if kept)))
    assert transcript.text == "\n\n".join(filter(None, [said[-KEPT_CHARACTERS:], "".join(draft)]))


@seeded
@given(st.lists(st.tuples(st.sampled_from("abc"), texts.filter(bool))))
def test_a_retry_of_one_sub_agent_leaves_the_drafts_of_the_others(words):
    retried, spared = Transcript(), Transcript()
    for source, word in words:
        for transcript in [retried] if source == "a" else [retried, spared]:
            transcript.feed(event({"type": "text", "source": source, "text": word}))
    retried.feed(event({"type": "retrying", "source": "a"}))
    assert retried.text == spared.text
    retried.feed(event({"type": "retrying"}))
    assert retried.text == ""


def message(role, content, id):
    return {"role": role, "content": content, "tracking_id": id}


conversations = st.lists(
    st.builds(
        message,
        st.just("user"),
        st.sampled_from([[{"text": "a"}], [{"text": "b"}]]),
        st.none() | st.integers(0, 6),
    )
)


@seeded
@given(conversations, conversations)
def test_a_diff_of_any_two_conversations_patches_one_into_the_other(old, new):
    assert messages.patch(old, through_json(messages.diff(old, new))) == new


@seeded
@given(st.integers(1, 30), st.integers(0, 29), st.integers(0, 3))
def test_a_diff_stores_no_kept_message_again(length, trimmed, added):
    every = [message("user", [{"text": "hi"}], id) for id in range(length + added)]
    old = every[:length]
    items = messages.diff(old, old[trimmed:] + every[length:])
    assert [item for item in items if isinstance(item, dict)] == every[length:]
    assert len(items) <= added + 1


class Journal(RuleBasedStateMachine):
    """One run, written to in any order that its workers, its workflow and people could.

    The expected values are kept here by plain counting, with no use of the fold.
    """

    def __init__(self):
        super().__init__()
        self.state = State(id="r", format=FORMAT, checkpoint=Checkpoint(prompt="go"))
        self.carried = self.state.model_copy(deep=True)
        """A second reader, which gets everything as JSON and is saved and restored as it goes."""
        self.watcher, self.kinds, self.batches = Transcript(), [], []
        self.claim = self.seq = self.steps = self.tokens = self.ids = 0
        self.said, self.results, self.started, self.unread = [], {}, set(), {}
        self.cause = self.mode = self.ending = None
        self.reclaim(lost=False)
        self.say("user", [{"text": "go"}], e.Enter())

    def apply(self, entry):
        events = [event(fields).wire() for fields in fold.apply(self.state, entry)]
        again = fold.apply(self.carried, e.parse_entry(through_json(entry.wire())))
        assert [event(fields).wire() for fields in again] == events
        self.carried = State.model_validate(through_json(self.carried.wire()))
        for fields in events:
            self.watcher.feed(Event.model_validate(through_json(fields)))
            self.kinds.append(fields["type"])
        return events

    def write(self, *entries):
        batch = e.Batch(claim=self.claim, seq=self.seq, entries=[it.wire() for it in entries])
        self.batches.append(batch)
        self.seq += 1
        self.apply(batch)

    def say(self, role, content, *entries, steers=()):
        new = message(role, content, self.new_id())
        thread = self.state.checkpoint.agents.get("")
        short = messages.abridge(new, thread, self.state.checkpoint) if thread else new
        items = messages.diff(self.said, [*self.said, short])
        self.said.append(new)
        self.write(e.Edit(messages=items, steers=list(steers)), *entries)

    def ignored(self, entry):
        before = copy.deepcopy(self.state)
        assert (self.apply(entry), self.state) == ([], before)

    def new_id(self):
        self.ids += 1
        return f"id{self.ids}"

    @property
    def uses(self):
        return [use["toolUseId"] for use in blocks(self.said[-1:], "toolUse")]

    @property
    def pending(self):
        return [] if self.ending else [id for id in self.uses if id not in self.results]

    @property
    def asking(self):
        return not self.ending and self.said[-1]["role"] == "user"

    @precondition(lambda self: self.asking)
    @rule(text=texts, reasoning=st.booleans())
    def stream(self, text, reasoning):
        self.write(e.Text(text=text, reasoning=reasoning))

    @precondition(lambda self: self.asking)
    @rule(tokens=st.integers(0, 9))
    def discard(self, tokens):
        self.tokens += tokens
        self.write(e.Discard(usage={"total_tokens": tokens}))

    @precondition(lambda self: self.asking)
    @rule(count=st.integers(1, 3), tokens=st.integers(0, 9), input=nested(plain))
    def reply(self, count, tokens, input):
        # The same tool use ids in every reply, as some providers give.
        uses = [{"toolUseId": f"use{n}", "name": "t", "input": encode(input)} for n in range(count)]
        self.steps, self.tokens = self.steps + 1, self.tokens + tokens
        self.results, self.started = {}, set()
        self.say("assistant", [{"toolUse": use} for use in uses], e.Step(tokens=[0, 0, tokens]))

    @precondition(lambda self: self.pending)
    @rule(data=st.data(), text=texts)
    def call_or_finish_a_tool(self, data, text):
        id = data.draw(st.sampled_from(self.pending))
        key = f"{self.steps}:{id}"
        if id not in self.started:
            self.started.add(id)
            self.write(e.Call(key=key, id=id, name="t"), e.Report(key=key, message=text))
            return
        self.results[id] = {"toolUseId": id, "status": "success", "content": [{"text": text}]}
        self.write(e.Result(key=key, result=self.results[id]))
        if not self.pending:
            content = [{"toolResult": self.results[id]} for id in self.uses]
            self.say("user", content, steers=self.unread)
            self.unread = {}

    @precondition(lambda self: self.asking and len(self.said) > 3)
    @rule()
    def trim(self):
        old, self.said = self.said, self.said[:1] + self.said[3:]
        self.write(e.Edit(messages=messages.diff(old, self.said)))

    @precondition(lambda self: not self.ending)
    @rule(lost=st.booleans())
    def reclaim(self, lost):
        self.claim, self.seq = self.claim + 1, 0
        after = Failure(type="WorkerLost", message="Lost.") if lost else None
        self.apply(e.Claim(claim=self.claim, after=after))
        assert self.state.checkpoint.transcript.drafts == {}

    @rule(data=st.data())
    def a_batch_arrives_again(self, data):
        self.ignored(data.draw(st.sampled_from(self.batches)))

    @rule(offset=st.sampled_from([(-1, 0), (1, 0), (0, 1)]))
    def a_batch_of_another_claim_or_out_of_turn_arrives(self, offset):
        claim, seq = self.claim + offset[0], self.seq + offset[1]
        self.ignored(e.Batch(claim=claim, seq=seq, entries=[e.Step().wire()]))

    @precondition(lambda self: not self.ending)
    @rule(text=texts)
    def steer_twice(self, text):
        self.unread[id := self.new_id()] = text
        self.apply(e.Steer(id=id, text=text))
        self.ignored(e.Steer(id=id, text=text))

    @precondition(lambda self: not self.ending)
    @rule(
        cause=st.sampled_from(["request", "deadline", "budget"]),
        mode=st.sampled_from(["now", "after_step"]),
    )
    def stop(self, cause, mode):
        if self.mode is None or (self.mode, mode) == ("after_step", "now"):
            self.cause, self.mode = cause, mode
        self.apply(e.TakeStop(cause=cause, mode=mode))
        assert (self.state.stop.cause, self.state.stop_mode) == (self.cause, self.mode)

    @precondition(lambda self: not self.ending and self.steps > 1)
    @rule()
    def end(self):
        unknown = self.started - set(self.results)
        self.ending = "stopped" if self.cause else "failed"
        self.apply(e.End(status=self.ending, cause=self.cause))
        result = readings.result(self.state)
        assert (result.status, result.text) == (self.ending, self.watcher.text)
        assert {call.id for call in result.unknown_calls} == unknown
        assert result.unread_steers == list(self.unread.values())

    @precondition(lambda self: self.ending)
    @rule()
    def nothing_changes_an_ended_run(self):
        self.ignored(e.End(status="completed"))
        self.ignored(e.TakeStop(cause="cancel"))
        self.ignored(e.Claim(claim=self.claim + 1))
        self.ignored(e.Batch(claim=self.claim, seq=self.seq, entries=[e.Step().wire()]))

    @invariant()
    def every_reader_agrees(self):
        assert self.carried.wire() == self.state.wire()
        assert self.watcher.text == self.state.checkpoint.transcript.text

    @invariant()
    def everything_counts_once(self):
        state = self.state
        assert (state.steps, state.usage.total_tokens) == (self.steps, self.tokens)
        assert (state.checkpoint.agents[""].messages, state.steers) == (self.said, self.unread)
        assert self.kinds.count("step") == self.steps
        assert self.kinds.count("stopping") == bool(self.cause)
        assert self.kinds.count("finished") == bool(self.ending)

    @invariant()
    def the_conversation_is_valid_and_keeps_each_result(self):
        before = copy.deepcopy(self.state.checkpoint)
        turn = repairs.next_turn(self.state.checkpoint).agents[""].messages
        for conversation in (repairs.valid_messages(self.state.checkpoint), turn):
            assert_valid(conversation)
            given = blocks(conversation, "toolResult")[-len(self.uses) :] if self.uses else []
            kept = {it["toolUseId"]: it for it in given if it["status"] == "success"}
            assert kept == (self.results if self.uses else {})
        assert (turn[-1]["role"], self.state.checkpoint) == ("assistant", before)


TestJournal = Journal.TestCase
TestJournal.settings = settings(seeded, max_examples=60, stateful_step_count=60)


@seeded
@given(st.lists(texts, max_size=4), st.integers(0, 4), st.sampled_from(["now", "after_step"]))
def test_a_stop_signal_has_the_same_effect_wherever_a_reader_sees_it(words, place, mode):
    def folded(place):
        entries = [
            e.Batch(claim=1, seq=seq, entries=[e.Text(text=word).wire(), e.Step().wire()])
            for seq, word in enumerate(words)
        ]
        entries.insert(place, e.TakeStop(cause="request", mode=mode))
        state = State(id="r", format=FORMAT, claim=1)
        for entry in entries:
            fold.apply(state, entry)
        return state

    assert folded(place) == folded(0)
