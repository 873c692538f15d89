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

_STOPS = {"stop_and_resume", "stop_before_the_reply_ends", "budget_and_resume"}
_INTERRUPTS = {
    *("tool_interrupts", "sync_tool_interrupts_twice", "hook_approves", "hook_denies"),
    *("hook_asks_before_tools", "hook_asks_before_model", "graph_that_asks_before_a_node"),
}
_EDITS = {"edit_added_message", "edit_last_message"}

ACCEPTED_TOGETHER: dict[str, list[set[str]]] = {
    "What a hook put in `invocation_state` in an earlier invocation is not stored.": [
        {"any_graph", "swarm"},
        {"graph_with_cycle", "graph_that_resets_nodes", *_INTERRUPTS},
        {"invocation_state_from_hook"},
    ],
    "A stop refuses direct calls and unrecorded agents, and so cuts their tool or hook short.": [
        _STOPS,
        {"direct_call", "direct_call_from_hook", "agent_built_in_tool"},
    ],
    "A `GoalLoop` counts a cancelled turn against the next, in a field that is not stored.": [
        {"goal_plugin", "goal_plugin_that_starts_afresh"},
        {"cancel_invocation"},
        {"second_turn"},
    ],
    "A session stores a message as its hooks left it.": [{"session_manager"}, _EDITS],
}
"""By why: a story is left out if it has a feature from each of the sets."""

_NOT_YET_RECORDED = """
    tool_sets_context_variable tool_closure tool_object tool_configures_the_model offloaded_result
    offloader_plugin context_manager steering_plugin cost_estimator_plugin hook_object_limits_calls
    plugin_holds_a_dataclass agent_subclass_field hook_closure hook_sets_context_variable
    hook_configures_the_model archived_result human_in_the_loop
"""

SWITCHED_OFF = {
    *ACCEPTED,
    *_NOT_YET_RECORDED.split(),
    *filter(None, os.environ.get("BELAY_STORIES_WITHOUT", "").split(",")),
}
"""While you look into one difference, the variable switches off others, with commas between."""
