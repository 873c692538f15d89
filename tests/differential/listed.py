"""Recognizes the differences in docs/guarantees.md that a generated story can meet."""

import copy
import re

from tests.differential.comparing import differences

LISTED = "The manual lists this"
_VARIABLE = "context variable"


def listed_cause(story, plain, belay, found):
    """What explains the differences, or nothing."""
    is_named = any(name.endswith(":TENANT") for name in belay.not_restored)
    if is_named and all(": context variable of " in it for it in found):
        return "a move dropped a context variable that cannot be stored, and the result names it"
    if found and not differences(*map(_without_unstored_variables, (plain, belay), [plain] * 2)):
        return "a hook ran after a move, before the one that makes a context variable's value again"
    if story.shape == "graph_with_branches" and {"b", "c"} & plain.stopped_the_loop:
        return "a branch ends the loop of the one beside it, at no fixed point in Strands either"
    return _fault_of_strands(plain)


def _without_unstored_variables(side, plain):
    """As an invocation begins, and only where plain Strands has a value that cannot be stored."""
    side = copy.copy(side)
    side.notes = {sequence: list(notes) for sequence, notes in side.notes.items()}
    for sequence, notes in side.notes.items():
        for place, (kind, fields) in enumerate(plain.notes.get(sequence, [])[: len(notes)]):
            if kind == "BeforeInvocationEvent" and fields.get(_VARIABLE, "").startswith(("[", "{")):
                notes[place] = (notes[place][0], notes[place][1] | {_VARIABLE: ""})
    return side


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
