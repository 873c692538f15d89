"""The streamed text of a task, for any order of events from parallel agents."""

from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from strands_belay import Event, Transcript
from strands_belay.a2a.answer import TaskText

SOURCES = ["", "a", "b"]
HAPPENINGS = st.tuples(
    st.sampled_from(["text", "text", "step", "retrying"]), st.sampled_from(SOURCES)
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(HAPPENINGS, max_size=25))
def test_the_chunks_add_up_to_the_replies_that_the_run_kept(happenings):
    answer, transcript, seen = TaskText(), Transcript(), ""
    for n, (type, source) in enumerate([*happenings, *(("step", source) for source in SOURCES)]):
        event = Event(type=type, source=source, text=f"<{n}>", cursor="", time=datetime.now(UTC))
        transcript.feed(event)
        added = answer.feed(event)
        assert added is not None or type == "retrying"
        seen = answer.text if added is None else seen + added
        assert seen == answer.text
    assert sorted(seen.split("\n\n")) == sorted(transcript.text.split("\n\n"))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(HAPPENINGS | st.tuples(st.just("rewritten"), st.sampled_from(SOURCES)), max_size=25)
)
def test_a_rewrite_replaces_the_last_recorded_reply_of_its_source(happenings):
    answer, seen, drafts = TaskText(), "", {}
    recorded = {source: [""] for source in SOURCES}
    for n, (type, source) in enumerate([*happenings, *(("step", source) for source in SOURCES)]):
        text = "" if type == "rewritten" and n % 3 == 0 else f"<{n}>"
        added = answer.feed(
            Event(type=type, source=source, text=text, cursor="", time=datetime.now(UTC))
        )
        seen = answer.text if added is None else seen + added
        assert seen == answer.text
        if type == "text":
            drafts[source] = drafts.get(source, "") + text
        elif type == "step":
            recorded[source].append(drafts.pop(source, ""))
        elif type == "rewritten":
            recorded[source][-1] = text
        else:
            drafts = {s: draft for s, draft in drafts.items() if source not in ("", s)}
    assert sorted(seen.split()) == sorted(r for rs in recorded.values() for r in rs if r)
