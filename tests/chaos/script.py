"""The marks by which prompts, steers and replies can be traced through a conversation."""

import re

from strands.session import FileSessionManager

from tests.support import blocks

TOKENS = (10, 5)
ALLOWANCE = 7
"""The steps that the owner in an `allowance` story may take, over all their runs."""
MAY_REPEAT = {"lookup", "mcp_put", "nap"}
"""The tools whose policy is `retry`."""
READ_ONLY = {"peek"}
OUT_OF_PROCESS = {"build", "hang", "mcp_send", "mcp_put"}
"""Isolated tools and MCP tools, which cannot reach the agent's state."""
MEMBERS = {"boss": ["aide"], "foreman": ["aide"], "graph": ["plan", "left", "right", "write"]}
MEMBERS |= {"program": MEMBERS["graph"], "shared": ["aide"], "swarm": ["one", "two", "three"]}
PAUSING = ["nap", "render", "locate", "charge", "refund"]
"""A timer, an activity, the caller's tool, and two whose unknown outcomes are settled."""
ONCE = {"draw", "stamp"}
MAX_ATTEMPTS = 10
"""The default, so a run that a poison run holds up for too long fails, as it would for a user."""

TASK = re.compile(r"<task (\S+) (\d+)>")
STEER = re.compile(r"<steer \S+>")
REPLY = re.compile(r"<reply (\w+)>")
_MARK = re.compile(r'<(?:task|steer|reply) ([\w.-]+)[ >]|"([0-9a-f]{10})\.\d+"')


def task(name, steps):
    """A prompt that makes an agent call tools for that many steps, and then answer."""
    return f"<task {name} {steps}>"


def marks(text):
    """The tasks, steers and replies that a text names. A tool call counts as its reply."""
    return sorted({named or called for named, called in _MARK.findall(text)})


def is_under(name, story_name):
    return name == story_name or name.startswith(f"{story_name}.")


def session_of(run_id, folder):
    """A run and its resumes have one session."""
    return FileSessionManager(run_id.partition(".")[0], str(folder / "sessions"))


def outcomes(messages):
    """The result of each traced tool call, by the name that the model gave the call."""
    calls = {use["toolUseId"]: use["input"].get("call") for use in blocks(messages, "toolUse")}
    results = blocks(messages, "toolResult")
    return {call: result for result in results if (call := calls.get(result["toolUseId"]))}


def answered(messages, tool):
    """Each use of that tool that has a result, with the result."""
    results = {result["toolUseId"]: result for result in blocks(messages, "toolResult")}
    uses = [use for use in blocks(messages, "toolUse") if use["name"] == tool]
    return [(use, results[use["toolUseId"]]) for use in uses if use["toolUseId"] in results]
