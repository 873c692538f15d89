"""Gives each reply of a run an id, which is known from its first word on."""

from strands_belay.contract.journal.state import State

_REMEMBERED = 200


def draft_id(state: State, source: str) -> str:
    """A reply that is asked for again keeps its id."""
    if source not in state.drafts:
        state.replies_begun += 1
        # A segment that format 1 began starts counting again, so the id holds the segment too.
        state.drafts[source] = f"m{state.segment}-{state.replies_begun}"
    return state.drafts[source]


def record(state: State, source: str) -> str:
    id = draft_id(state, source)
    state.replies.pop(source, None)
    state.replies[source] = state.drafts.pop(source)
    if len(state.replies) > _REMEMBERED:
        del state.replies[next(iter(state.replies))]
    return id
