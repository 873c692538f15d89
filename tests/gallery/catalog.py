"""For each app: what its model does, and where the app is stopped and then killed."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Point:
    """A moment in an app's run, at which all that it has in flight are held model calls."""

    holds: str
    """A pattern for the labels of those calls."""
    calls: int = 1
    steps: int = 0
    """The replies that the run has by then. It is needed where other branches run on."""
    inside: str | None = None
    """The tool that is still running, because it is the agent whose call is held."""


@dataclass(frozen=True)
class App:
    name: str
    stop: Point
    kill: Point
    plans: dict = field(default_factory=dict)
    longest: int | None = None
    prints_inside_calls: bool = False
    """A later command lacks what a finished tool call, or a finished node, printed."""


def search(query):
    return "search", {"query": query}


def shell(word):
    return "shell", {"command": f"echo {word} >> effects.txt; echo {word}"}


def use_agent(role):
    return "use_agent", {
        "prompt": "Go.",
        "system_prompt": f"You are a {role}.",
        "tools": ["search"],
    }


KNOT, ROPE = Point("guide: Which knot. #1"), Point("guide: Which rope. #1")
ROUTE, HUT = Point("guide: Which route. #1"), Point("guide: Which hut. #1")
WRITER = Point("writer: .* #1")
MANAGER = Point("manager: .* #1"), Point("manager: .* #2")

APPS = [
    App("agent_object", KNOT, ROPE),
    App("graph", Point("critic: .* #1", steps=5), WRITER),
    App(
        "swarm",
        Point("scout: .* #1"),
        WRITER,
        {
            "scout": [
                search("routes"),
                ("handoff_to_agent", {"agent_name": "writer", "message": "Go."}),
            ]
        },
        prints_inside_calls=True,
    ),
    App(
        "helper_in_tool",
        *MANAGER,
        {"manager": [("consult", {"question": it}) for it in ("Ice?", "Rock?", "Wind?")]},
    ),
    App(
        "agent_as_tool",
        Point("expert: Ice. #1", inside="expert"),
        Point("expert: Rock. #1", inside="expert"),
        {"manager": [("expert", {"input": it}) for it in ("Ice?", "Rock?")]},
    ),
    App("sequence", Point("analyst: .* #0"), WRITER),
    App("loop", Point("writer: Draft 2.* #1"), Point("writer: Draft 3.* #1")),
    App("gather", Point("scout: (North|West) #1", calls=2, steps=4), WRITER),
    App("thread_pool", Point("scout: East #1", steps=5), Point("writer: .* #1", calls=3)),
    App(
        "structured_output",
        Point("guide: Choose.* #1"),
        Point("guide: Pack.* #1"),
        {
            "guide: Choose": [search("routes"), ("Route", {"name": "Ridge", "pitches": 4})],
            "guide: Pack": [search("gear"), ("Gear", {"items": ["rope", "nuts"]})],
        },
    ),
    App("payment", Point("clerk: Check.* #1"), Point("clerk: Confirm.* #1")),
    App("session_manager", ROPE, ROUTE),
    App("subclass", Point("writer: Draft.* #1"), Point("writer: Revise.* #1")),
    App(
        "shell_tool",
        Point("operator: .* #1"),
        Point("operator: .* #2"),
        {"operator": [shell("build"), shell("ship"), shell("check")]},
        prints_inside_calls=True,
    ),
    App(
        "workflow_tool",
        Point("manager: Check.* #1"),
        Point("manager: Sum.* #1"),
        prints_inside_calls=True,
    ),
    App(
        "use_agent_tool",
        *MANAGER,
        {"manager": [use_agent("scout"), use_agent("writer")]},
        prints_inside_calls=True,
    ),
    App(
        "limiter",
        ROPE,
        Point("guide: Which route. #2"),
        {"guide": [search("gear"), ("pack", {"item": "rope"})]},
    ),
    App("mcp_client", KNOT, ROPE),
    App(
        "interventions",
        Point("clerk: .* #1"),
        Point("clerk: .* #3"),
        {"clerk": [("refund", {"size": "small"}), ("refund", {"size": "large"}), search("terms")]},
    ),
    App("sliding_window", ROUTE, HUT),
    App("summarizing", ROUTE, HUT, longest=8),
    App(
        "agentcore",
        Point("guide: .* #1"),
        Point("guide: .* #2"),
        {"guide": [search("knots"), search("hitches")]},
    ),
]
