"""Recognizes the differences in docs/guarantees.md that a generated story can meet."""

import re

LISTED = "The manual lists this"


def listed_cause(plain, belay, differences):
    """What explains the differences, or nothing."""
    is_named = any(name.endswith(":TENANT") for name in belay.not_restored)
    if is_named and all(": context variable of " in it for it in differences):
        return "a move dropped a context variable that cannot be stored, and the result names it"
    return _fault_of_strands(plain)


def _fault_of_strands(plain):
    """From such a fault on, the sides are bound to differ."""
    for notes in plain.notes.values():
        ended_under_text = set()
        for kind, fields in notes:
            result = fields.get("result", "") if kind == "AfterToolCallEvent" else ""
            if "must resume from interrupt" in result:
                return "a sub-agent still waits for a question that was dropped"
            ended_under_text.update(re.findall(r"^{'toolUseId': '(\d+)'", result))
            begun = re.findall(r"^{'toolUseId': (\d+),", fields.get("tool_use", ""))
            if (
                kind == "BeforeToolCallEvent"
                and plain.has_questions
                and ended_under_text & {*begun}
            ):
                return "a call whose id is a number is made again"
    return ""
