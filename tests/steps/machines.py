"""Reads a state machine's expected table, and walks the machine."""


def read_table(text, phases, events):
    """Each line is `EVENT: FROM FROM > TO`. A pair that no line names is left out."""
    table = {}
    for line in text.strip().splitlines():
        event, rest = line.split(":")
        before, after = rest.split(">")
        for phase in before.split():
            pair = (phases[phase], events[event.strip()])
            assert pair not in table
            table[pair] = phases[after.strip()]
    return table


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
