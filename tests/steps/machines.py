"""Walks a state machine."""


def paths(transition, phase, events):
    """Every way to go on from `phase` until nothing changes it, as lists of (event, next phase)."""
    moves = [(event, after) for event in events if (after := transition(phase, event)) != phase]
    if not moves:
        yield []
    for event, after in moves:
        for rest in paths(transition, after, events):
            yield [(event, after), *rest]


def reachable(transition, start, events):
    """`start`, and every state that some sequence of `events` leads to."""
    seen, new = {start}, [start]
    while new:
        state = new.pop()
        found = {transition(state, event) for event in events} - seen
        seen |= found
        new += found
    return seen
