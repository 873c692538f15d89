"""The streamed text of a task, for any order of events from parallel agents."""

from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from strands_belay import Event, Transcript
from strands_belay.gateway.a2a.answer import Answer

SOURCES = ["", "a", "b"]
HAPPENINGS = st.tuples(
    st.sampled_from(["text", "text", "step", "retrying"]), st.sampled_from(SOURCES)
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(HAPPENINGS, max_size=25))
def test_the_chunks_add_up_to_the_replies_that_the_run_kept(happenings):
    answer, transcript, seen = Answer(), Transcript(), ""
    for n, (type, source) in enumerate([*happenings, *(("step", source) for source in SOURCES)]):
        event = Event(type=type, source=source, text=f"<{n}>", cursor="", time=datetime.now(UTC))
        transcript.feed(event)
        added = answer.feed(event)
        assert added is not None or type == "retrying"
        seen = answer.text if added is None else seen + added
        assert seen == answer.text
    assert sorted(seen.split("\n\n")) == sorted(transcript.text.split("\n\n"))
