"""The tree of a run that has more children than the screen has lines."""

from datetime import UTC, datetime

from strands_belay import Event
from strands_belay.cli.render.tree import Node
from strands_belay.contract.views.models import Child


def test_a_fan_out_folds_what_has_ended_and_keeps_what_waits():
    tree = Node("fan")
    for number in range(200):
        status = "completed" if number < 150 else "waiting" if number == 199 else "running"
        child = Child(agent=f"a{number}", id=f"fan/{number}", source=f"fan/{number}", status=status)
        tree.feed(Event(type="child_started", cursor="", time=datetime.now(UTC), child=child))
    lines = [line.plain for line in tree.draw(10)]
    assert lines == [
        "fan  running",
        *(f"├─ a{number}  running" for number in range(150, 154)),
        "├─ a199  waiting",
        "└─ and 45 running, 150 completed",
    ]
