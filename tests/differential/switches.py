"""The differences from plain Strands that are accepted. Each belongs in docs/guarantees.md."""

import os

ACCEPTED: dict[str, str] = {
    "tool_sets_invocation_state": "It holds live objects, so what a tool puts in it is not stored.",
}
"""Why each is switched off, by name.

A name is that of a call, a setup, a shape, a move or a kind of value, which is then left out of
stories. Or it is a kind of note, such as "BeforeInvocationEvent", or a field of notes, such as
"attempt_count", which is then left out of the comparison.
"""

SWITCHED_OFF = {
    *ACCEPTED,
    *filter(None, os.environ.get("BELAY_STORIES_WITHOUT", "").split(",")),
}
"""While you look into one difference, the variable switches off others, with commas between."""
