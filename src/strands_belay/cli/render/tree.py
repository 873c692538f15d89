"""A run's sub-agents, child runs and running tools, built from its events."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.text import Text

from strands_belay.cli import output
from strands_belay.cli.render import formatting
from strands_belay.contract.views.models import ENDINGS, Event, ToolCall

_TAIL = 60
_STYLES = {"completed": "green", "failed": "red", "running": "cyan", "queued": "dim"}


@dataclass
class Node:
    name: str
    status: str = "queued"
    steps: int = 0
    tokens: int = 0
    draft: str = ""
    """The tail of the reply that is streaming."""
    tools: dict[str, ToolCall] = field(default_factory=dict)
    children: dict[str, "Node"] = field(default_factory=dict)
    runs: set[str] = field(default_factory=set)
    """Which children are runs of their own."""

    def at(self, source: str) -> "Node":
        # A child run's source is its id, in which a slash means nothing.
        if source in self.runs:
            return self.children[source]
        node = self
        for name in filter(None, source.split("/")):
            node = node.children.setdefault(name, Node(name, "running"))
        return node

    def feed(self, event: Event) -> None:
        """Apply an event of this node's run."""
        child = event.child
        if child and child.id and child.id not in self.runs:
            self.runs.add(child.id)
            self.children[child.id] = Node(child.agent, child.status)
        node = self.at(child.id if child and child.id else event.source)
        if (self.status == "queued" and event.type != "started") or self.status == "paused":
            self.status = "running"
        match event.type:
            case "started":
                self.name = event.agent or self.name
            case "text":
                node.draft = (node.draft + (event.text or ""))[-_TAIL:]
            case "retrying":
                node.draft = ""
            case "step":
                node.draft = ""
                if event.source not in self.runs:
                    node.steps += 1
                self.steps = event.step or self.steps
                self.tokens = event.usage.total_tokens if event.usage else self.tokens
            case "tool_started" | "tool_progress" if event.tool:
                node.tools[event.tool.key] = event.tool
            case "tool_finished" if event.tool:
                node.tools.pop(event.tool.key, None)
            case "waiting" | "answered":
                self.status = "waiting" if event.interrupts else "running"
                for question in event.interrupts or []:
                    self.at(question.source).status = "waiting"
            case "paused":
                self.status = "paused"
            case "stopping":
                self.status = "stopping"
            case "child_started" | "child_finished" if child:
                node.status, node.steps = child.status, max(node.steps, child.steps)
            case "finished" if event.result:
                self.status = event.result.status
                self._close(self.status)

    def draw(self, height: int) -> list[Text]:
        """At most `height` lines. Ended children are the first to be replaced by a count."""
        room = height
        while len(lines := [self._label(draft=False), *self._below("", room)]) > height and room:
            room //= 2
        return lines[:height]

    def _close(self, status: str) -> None:
        self.tools, self.draft = {}, ""
        for name, child in self.children.items():
            if child.status not in ENDINGS and name not in self.runs:
                child.status = status
                child._close(status)

    def _label(self, *, draft: bool = True) -> Text:
        label = Text.assemble(
            (output.one_line(self.name), "bold"),
            "  ",
            (self.status.replace("_", " "), _STYLES.get(self.status, "yellow")),
        )
        facts = [formatting.count(self.steps, "step")] if self.steps else []
        facts += [formatting.count(self.tokens, "token")] if self.tokens else []
        facts += [output.one_line(self.draft)] if draft and self.draft else []
        return label.append("".join(f"  {fact}" for fact in facts), "dim")

    def _below(self, indent: str, room: int) -> Iterator[Text]:
        children = list(self.children.values())
        ranked = sorted(children, key=lambda it: (it.status != "waiting", it.status in ENDINGS))
        shown = {id(child) for child in ranked[:room]}
        rows: list[tuple[Text, Node | None]] = [
            (Text(output.one_line(f"{tool.name}() {formatting.activity(tool)}"), "magenta"), None)
            for tool in list(self.tools.values())[: max(room, 1)]
        ]
        rows += [(child._label(), child) for child in children if id(child) in shown]
        if folded := Counter(child.status for child in ranked[room:]):
            counts = ", ".join(f"{n} {status.replace('_', ' ')}" for status, n in folded.items())
            rows.append((Text(f"and {counts}", "dim"), None))
        for place, (label, child) in enumerate(rows, 1):
            last = place == len(rows)
            yield Text.assemble((indent + ("└─ " if last else "├─ "), "dim"), label)
            if child:
                yield from child._below(indent + ("   " if last else "│  "), room)
