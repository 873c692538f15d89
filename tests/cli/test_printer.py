"""What is printed when a hook rewrites a reply that has streamed."""

import sys
from datetime import UTC, datetime

from strands_belay import Event, RunResult
from strands_belay.cli import output
from strands_belay.cli.render.printer import EventPrinter
from strands_belay.cli.render.screen import Screen


def test_a_rewritten_reply_is_printed_once_and_last(capsys, monkeypatch):
    monkeypatch.setattr(output, "stdout", sys.stdout)
    printer = EventPrinter(Screen())
    for type, fields in [
        ("text", {"source": "writer", "text": "Pin 1234"}),
        ("step", {"source": "writer"}),
        ("rewritten", {"source": "writer", "text": "Pin ****"}),
        ("text", {"text": "Card 4111"}),
        ("step", {}),
        ("rewritten", {"text": "Card ****"}),
        ("finished", {"result": RunResult(id="r", status="completed", text="Card ****")}),
    ]:
        printer.feed(Event(type=type, cursor="", time=datetime.now(UTC), **fields))
    printed = capsys.readouterr()
    assert printed.out == "Card 4111\nCard ****\n"
    assert printed.err.splitlines()[1:] == [
        "writer, as a hook rewrote it: Pin ****",
        "A hook rewrote the last reply. It now reads:",
    ]
