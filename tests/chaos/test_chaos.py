"""A short round of the chaos harness, and proof that its checks can fail."""

import pytest

from tests.chaos import faults, stories
from tests.chaos.round import play

pytestmark = [pytest.mark.timeout(600), pytest.mark.alone]


async def test_the_promises_hold_through_a_short_round(tmp_path):
    report = await play(tmp_path, seed=1, count=10)
    assert not report.violations, f"{report}\nThe evidence is in {tmp_path}."
    assert set(report.figures["faults"]) == set(faults.KINDS)
    assert set(report.figures["stories"]) == set(stories.KINDS)
    assert (
        report.figures["recoveries"]["lost workers"] and report.figures["recoveries"]["rollovers"]
    )


async def test_the_harness_fails_with_fencing_off(tmp_path):
    report = await play(tmp_path, seed=1, count=3, fencing=False, kinds=["freeze"], plots=["plain"])
    violated = {violation.check for violation in report.violations}
    assert "every_call_was_cleared_before_any_stop" in violated, report
