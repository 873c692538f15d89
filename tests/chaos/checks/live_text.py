"""What all readers of a run must agree on, though they get its text in different pieces."""

from collections import defaultdict
from itertools import pairwise

from strands_belay.contract.views.cursors import Cursor
from strands_belay.contract.views.transcript import takes_back


def common_part(events):
    """Every event but streamed text, each with the text of the reply that it records.

    A reader that comes late gets no text that was dropped. One that had more of a lost reply than
    the journal gets a `retrying` of its own, which is known by its cursor and its reason.
    """
    common, drafts = [], defaultdict(str)
    for event in events:
        cursor = Cursor.parse(event.cursor)
        if event.type == "text":
            drafts[event.source] += event.text
        elif event.type == "retrying":
            for source in [it for it in drafts if takes_back(event.source, it)]:
                del drafts[source]
        is_its_own = event.type == "retrying" and cursor.live and "had stored" in event.reason
        if event.type not in ("text", "reasoning") and not is_its_own:
            text = drafts.pop(event.source, "") if event.type == "step" else None
            common.append((event.model_copy(update={"cursor": str(cursor.stored)}), text))
    return common


def rise(cursors):
    """At one place in the journal, each further event brings more live text."""
    places = [(it.stored, sum(dict(it.live).values())) for it in map(Cursor.parse, cursors)]
    return all(earlier < later for earlier, later in pairwise(places))


def cover(cursors, events):
    """Whether a client with these cursors got, once and in order, all that readers agree on."""
    had = {str(Cursor.parse(it).stored) for it in cursors}
    return rise(cursors) and all(event.cursor in had for event, _ in common_part(events))
