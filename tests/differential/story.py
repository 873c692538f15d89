"""A story is plain data, from which the same agents are built for plain Strands and for Belay."""

from dataclasses import dataclass, field, replace
from typing import Any

Feature = tuple[str, Any]
"""The name of a call or a setup, and the value that it works with."""


@dataclass(frozen=True)
class Script:
    """One agent's part.

    Its model gives `replies` in order, each a list of tool calls, and then a reply of text alone.
    If it is asked again after that, it starts over.
    """

    replies: list[list[Feature]] = field(default_factory=list)
    setups: list[Feature] = field(default_factory=list)

    @property
    def calls(self):
        return [call for reply in self.replies for call in reply]


@dataclass(frozen=True)
class Story:
    scripts: list[Script]
    """The shape's agents take these in turn."""
    helper: Script = field(default_factory=Script)
    """The part of any agent that another uses as a tool."""
    shape: str = "agent"
    move: str = "every_step"
    prompts: list[Any] = field(default_factory=lambda: ["go"])
    """One for each turn of the conversation."""
    is_kept_alive: bool = False
    """Without this, each answer and each rollover is a move too."""

    def kept_alive(self):
        """The same story on a worker that stays up, where only its turns and resumes are moves."""
        move = "rollover" if self.move == "every_step" else self.move
        return replace(self, move=move, is_kept_alive=True)

    @property
    def has_branches(self):
        return self.shape in ("graph_with_branches", "program_in_parallel")

    @property
    def is_program(self):
        return self.shape.startswith("program")
