"""Runs stories on both sides, several at once, and says how those that differ do."""

import asyncio
import gc
import traceback

from tests.differential.comparing import differences
from tests.differential.generating import smaller
from tests.differential.listed import LISTED, listed_cause
from tests.differential.running import in_plain_strands

_COLLECT_AFTER = 5
AT_ONCE = 6
"""A story mostly waits for the server. Stories that overlap also show that runs do not mix."""


def compare(story, plain, belay):
    if story.has_branches and plain.notes["caller"][-1][0] == "failure":
        # How far the other branches have got when one fails is a matter of timing.
        plain.notes, belay.notes = ({"caller": it.notes["caller"]} for it in (plain, belay))
    return differences(plain, belay) + belay.replay_faults


async def report_on(workers, story):
    """How the sides differ, or nothing."""
    try:
        plain = await in_plain_strands(story)
        belay = await workers.under_belay(story, plain.has_questions)
        if belay.cut_short:
            plain = await in_plain_strands(story, belay.cut_short)
    except Exception:
        return f"{story!a}\n{traceback.format_exc()}"
    found = compare(story, plain, belay)
    lines = [ascii(story), *found[:3], *plain.errors, *belay.errors]
    if not belay.replay_faults and (cause := listed_cause(story, plain, belay, found)):
        lines.insert(0, f"{LISTED}: {cause}.")
    return "\n".join(lines) if found else ""


async def reports_on(workers, stories, on_report=lambda name, report: None, at_once=AT_ONCE):
    """`stories` gives names and stories. The result has every name, with its report."""
    reports, stories = {}, iter(stories)

    async def take_stories():
        for name, story in stories:
            reports[name] = await report_on(workers, story)
            on_report(name, reports[name])
            # Belay searches the heap for what runs share, so garbage would slow each later story.
            if len(reports) % _COLLECT_AFTER == 0:
                gc.collect()

    await asyncio.gather(*(take_stories() for _ in range(at_once)))
    gc.collect()
    return reports


async def shrink(workers, story, report):
    """The report on the smallest story found that still differs."""
    for candidate in smaller(story):
        if found := await report_on(workers, candidate):
            return await shrink(workers, candidate, found)
    return report
