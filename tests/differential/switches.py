"""The differences from plain Strands that are accepted. Each belongs in docs/guarantees.md."""

import os

ACCEPTED: dict[str, str] = {
    "tool_sets_invocation_state": "It holds live objects, so what a tool puts in it is not stored.",
    "read_metrics": "`event_loop_metrics` holds traces and timings, and starts again in a move.",
}
"""Why each is switched off, by name.

A name is that of a call, a setup, a shape, a move or a kind of value, which is then left out of
stories. Or it is a kind of note, such as "BeforeInvocationEvent", or a field of notes, such as
"attempt_count", which is then left out of the comparison.
"""


ACCEPTED_TOGETHER: dict[str, list[set[str]]] = {
    "A spent budget refuses the model call of an agent in a tool, and so cuts the tool short.": [
        {"budget_and_resume"},
        {"agent_built_in_tool"},
    ],
    "A stop that arrives during a direct call refuses its permit, and so cuts its caller short.": [
        {"stop_and_resume"},
        {"direct_call", "direct_call_from_hook"},
    ],
}
"""By why: a story is left out if it has a feature from each of the sets."""

SWITCHED_OFF = {
    *ACCEPTED,
    *filter(None, os.environ.get("BELAY_STORIES_WITHOUT", "").split(",")),
}
"""While you look into one difference, the variable switches off others, with commas between."""
