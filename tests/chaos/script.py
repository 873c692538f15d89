"""The marks by which prompts, steers and replies can be traced through a conversation."""

import re

from strands.session import FileSessionManager

from tests.support import blocks

TOKENS = (10, 5)
MAY_REPEAT = {"lookup"}
"""The tools whose policy is `retry`."""
MEMBERS = {"boss": ["aide"], "graph": ["plan", "left", "right", "write"]}
MEMBERS["program"] = MEMBERS["graph"]
PAUSING = ["nap", "render", "locate", "charge", "refund"]
"""A timer, an activity, the caller's tool, and two whose unknown outcomes are settled."""
ONCE = {"draw", "stamp"}

TASK = re.compile(r"<task (\S+) (\d+)>")
STEER = re.compile(r"<steer \S+>")
REPLY = re.compile(r"<reply (\w+)>")


def task(name, steps):
    """A prompt that makes an agent call tools for that many steps, and then answer."""
    return f"<task {name} {steps}>"


def session_of(run_id, folder):
    """A run and its resumes have one session."""
    return FileSessionManager(run_id.partition(".")[0], str(folder / "sessions"))


def outcomes(messages):
    """The result of each traced tool call, by the name that the model gave the call."""
    calls = {use["toolUseId"]: use["input"].get("call") for use in blocks(messages, "toolUse")}
    results = blocks(messages, "toolResult")
    return {call: result for result in results if (call := calls.get(result["toolUseId"]))}
