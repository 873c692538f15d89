"""A script's stdout, which leaves out what the script prints again when it runs from its top."""

import threading
from array import array
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TextIO


class ScriptOutput:
    """Stands in for `sys.stdout`.

    A line is left out if an earlier pass over the script printed the same line in the same place.
    Any other line is printed, so a line with the time in it shows once for each pass.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.RLock()
        self._hashes = array("q")
        """Of each whole line that has been printed."""
        self._unfinished: list[str] = []
        """What has been printed since the last whole line."""
        self._place = 0
        """How many whole lines this pass has written."""
        self._held: str | None = None
        """The line that this pass is writing, for as long as it may be a repeat."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def begin_pass(self) -> None:
        with self._lock:
            self._place = 0
            self._held = "" if self._hashes or self._unfinished else None

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            return self._stream.write(text)
        with self._lock:
            new = text if self._held is None else self._without_repeats(self._held + text)
            self._stream.write(new)
            self.note_shown(new)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def note_shown(self, text: str) -> None:
        """Count `text` as printed. The terminal itself shows what a person types."""
        *ends, rest = text.split("\n")
        with self._lock:
            for end in ends:
                self._hashes.append(hash("".join([*self._unfinished, end])))
                self._unfinished = []
            self._unfinished += [rest] if rest else []

    def stop_holding(self) -> None:
        """The script has ended or waits for a person, so it has nothing more to repeat."""
        with self._lock:
            held, self._held = self._held, None
            is_shown = self._place == len(self._hashes) and self._last_line.startswith(held or "")
            if held and not is_shown:
                self.break_line()
                self.write(held)
            self.flush_quietly()

    def flush_quietly(self) -> None:
        """If the reader has gone, Python reports that as it exits, and Belay must not."""
        with suppress(OSError, ValueError):
            self._stream.flush()

    def break_line(self) -> None:
        """End an unfinished line. It is forgotten, so a later pass prints all of it."""
        with self._lock:
            if self._unfinished:
                self._stream.write("\n")
                self._unfinished = []

    @property
    def _last_line(self) -> str:
        return "".join(self._unfinished)

    def _without_repeats(self, text: str) -> str:
        """Print the earlier lines that have changed, and return what follows all earlier output."""
        while self._place < len(self._hashes):
            line, is_whole, rest = text.partition("\n")
            if not is_whole:
                self._held = text
                return ""
            if hash(line) != self._hashes[self._place]:
                self.break_line()
                self._stream.write(f"{line}\n")
                self._hashes[self._place] = hash(line)
            self._place, text = self._place + 1, rest
        shown = self._last_line
        if shown.startswith(text) and shown != text:
            self._held = text
            return ""
        self._held = None
        if text.startswith(shown):
            return text[len(shown) :]
        self.break_line()
        return text
