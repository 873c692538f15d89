"""A story is plain data, from which the same agents are built for plain Strands and for Belay."""

from dataclasses import dataclass, field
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

    @property
    def has_branches(self):
        return self.shape in ("graph_with_branches", "program_in_parallel")

    @property
    def is_program(self):
        return self.shape.startswith("program")
