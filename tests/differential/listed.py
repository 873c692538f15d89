"""Finds, in what plain Strands did, the faults that docs/guarantees.md says Belay does not copy."""

import re

LISTED = "Strands goes wrong as the manual says"


def fault_in(plain):
    """Which of them the story met, or nothing. From there on, the sides are bound to differ."""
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
