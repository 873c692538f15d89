"""Prints a run's events as text and notes."""

from strands_belay.cli import output
from strands_belay.cli.render import formatting
from strands_belay.cli.render.screen import Screen
from strands_belay.contract.views.models import Event, RunResult

_OUTCOMES = {"error": "failed", "unknown": "has an unknown outcome", "stopped": "was stopped"}


class EventPrinter:
    """The run's own agent streams to stdout. Sub-agents can overlap, so they get one-line notes."""

    def __init__(self, screen: Screen, *, text: bool = True) -> None:
        self._screen, self._wants_text = screen, text
        self._drafts: dict[str, str] = {}
        self._last_reply = ""
        self._has_printed = False

    def feed(self, event: Event) -> None:
        screen, source = self._screen, event.source
        match event.type:
            case "text" if source:
                draft = self._drafts.get(source, "")
                self._drafts[source] = (draft + (event.text or ""))[: formatting.BRIEF + 1]
            case "text":
                self._drafts[source] = self._drafts.get(source, "") + (event.text or "")
                self._print(event.text or "")
            case "step" if source:
                if said := self._drafts.pop(source, "").strip():
                    screen.note(f"{source}: {output.one_line(said, formatting.BRIEF)}")
            case "step":
                self._last_reply = self._drafts.pop(source, "")
                screen.end_line()
            case "rewritten":
                self._rewrite(source, event.text or "")
            case "retrying":
                dropped = self._drafts.pop(source, "") and not source
                if not source:
                    self._drafts.clear()
                    screen.end_line()
                again = " The unfinished reply starts again." if dropped else ""
                screen.note(f"Attempt {event.attempt}: {event.reason}{again}", "yellow")
            case "tool_started" if event.tool:
                call = f"> {event.tool.path} {output.as_text(event.input or '')}"
                screen.note(output.one_line(call, formatting.BRIEF))
            case "tool_finished" if event.tool and event.tool.status in _OUTCOMES:
                screen.note(f"! {event.tool.path} {_OUTCOMES[event.tool.status]}", "yellow")
            case "child_started" | "child_finished" if event.child:
                screen.note(formatting.child(event.child))
            case "paused":
                for pause in event.pauses or []:
                    screen.note(output.one_line(f"Waits for {formatting.pause(pause)}."))
            case "rate_limited":
                for pause in [it for it in event.pauses or [] if it.source == source][:1]:
                    screen.note(output.one_line(f"Waits for {formatting.pause(pause)}."))
            case "steered":
                screen.note(output.one_line(f"Steered: {event.text}", formatting.BRIEF))
            case "finished" if event.result:
                self._finish(event.result)

    def _rewrite(self, source: str, text: str) -> None:
        """Text that has been printed cannot be taken back, so the new text follows it."""
        if source:
            rewritten = output.one_line(text, formatting.BRIEF)
            self._screen.note(f"{source}, as a hook rewrote it: {rewritten}", "yellow")
            return
        if text == self._last_reply:
            return  # A reader that came late was given the new text in the first place.
        self._screen.end_line()
        change = "rewrote the last reply. It now reads:" if text else "removed the last reply."
        self._screen.note(f"A hook {change}", "yellow")
        self._last_reply = text
        self._print(text)
        self._screen.end_line()

    def _finish(self, result: RunResult) -> None:
        """Print an answer that never streamed: a graph's, a pipeline's, or structured output."""
        self._screen.end_line()
        answer = formatting.answer(result)
        if result.status == "completed":
            unprinted = answer.split() != self._last_reply.split()
        else:
            unprinted = not self._has_printed
        if unprinted:
            self._print(answer)

    def _print(self, text: str) -> None:
        self._has_printed = True
        if self._wants_text:
            self._screen.text(text)
