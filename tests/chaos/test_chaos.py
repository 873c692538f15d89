"""Short rounds of the chaos harness, and proof that its checks can fail."""

import pytest

from tests.chaos import faults, release, stories
from tests.chaos.round import play
from tests.chaos.tampering import TAMPERINGS, copy_of
from tests.support import sized

pytestmark = [pytest.mark.timeout(600), pytest.mark.alone]
EACH_KIND_AND_VICTIM = [
    *((kind, "worker") for kind in ("kill", "freeze", "blink", "drain", "partition", "lost_reply")),
    *(("kill", "gateway"), ("one_way", "client"), ("lag", "client"), ("restart", "server")),
    *(("skew", "worker"), ("empty", "redis"), ("stall", "redis")),
]
"""A poison run takes a minute to use up its attempts, so only the full size has one."""


async def test_the_promises_hold_through_a_short_round(tmp_path):
    kinds = sized(EACH_KIND_AND_VICTIM, list(faults.WEIGHTS))
    report = await play(tmp_path, seed=1, count=len(kinds), kinds=kinds, redis=True)
    assert not report.violations, f"{report}\nThe evidence is in {tmp_path}."
    assert set(report.figures["faults"]) == set(faults.KINDS) - sized({"poison"}, set())
    assert set(report.figures["victims"]) >= {"worker", "gateway", "client", "server"}
    assert set(report.figures["stories"]) == set(stories.KINDS)
    recoveries = report.figures["recoveries"]
    assert recoveries["lost workers"] and recoveries["rollovers"]


async def test_the_harness_fails_with_fencing_off(tmp_path):
    report = await play(tmp_path, seed=1, count=3, fencing=False, kinds=["freeze"], plots=["plain"])
    violated = {violation.check for violation in report.violations}
    assert "every_call_was_cleared_before_any_stop" in violated, report


async def test_the_checks_fail_on_evidence_that_was_tampered_with(tmp_path):
    plots = sorted({tampering.kind for tampering in TAMPERINGS})
    report = await play(tmp_path, seed=1, count=0, plots=plots)
    assert not report.violations, f"{report}\nThe evidence is in {tmp_path}."
    for kind, check, tamper in TAMPERINGS:
        # Of a story with parts, this is the story itself if it has runs, or else its first part.
        evidence = copy_of(next(it for it in report.evidence if it.story.kind == kind))
        assert not list(check(evidence))
        tamper(evidence)
        assert list(check(evidence)), f"{check.__name__} missed {tamper.__name__} in {kind}"


def test_a_clone_without_the_release_is_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr(release, "COMMIT", "0" * 40)
    with pytest.raises(release.MissingReleaseError, match="not in this clone"):
        release.unpack(tmp_path)
