"""The ledger's arithmetic, with no server: many runs, in any order, with deaths and repeats."""

import random
from datetime import UTC, datetime

import pytest

from strands_belay import InvalidRequestError, OwnerLimits
from strands_belay.contract.allowances import end_of
from strands_belay.contract.ledger import Audited, DrawRequest, Grant, Ledger, Terms

NOW = datetime(2026, 12, 31, 8, 30, tzinfo=UTC).timestamp()
ESTIMATE, LARGEST_REPLY = 10, 7


class Spender:
    """A run that keeps to its block, as an attempt does."""

    def __init__(self, ledger, run, limit, chance):
        self.ledger, self.run, self.limit, self.chance = ledger, run, limit, chance
        self.claim = self.spent = self.in_flight = 0
        self.floor, self.is_stopped = None, False
        self.enter()

    def send(self, **fields):
        request = DrawRequest(
            run=self.run,
            claim=self.claim,
            spent={"tokens": self.spent},
            reserved={"tokens": self.in_flight * ESTIMATE},
            limits={"tokens": self.limit},
            floor=self.floor,
            **fields,
        )
        for _ in range(self.chance.choice([1, 1, 2])):
            self.reply = self.ledger.take(request, NOW)
        self.up_to = (self.reply.up_to or {}).get("tokens", 0)

    def enter(self):
        """After a death, too: what it had not told is in its journal."""
        self.claim, self.in_flight = self.claim + 1, 0
        self.send(enters=Terms(per="day"))

    def call(self):
        if self.spent + (self.in_flight + 1) * ESTIMATE > self.up_to:
            self.send(needs={"tokens": ESTIMATE})
            self.is_stopped = self.reply.verdict == "spent"
        if self.spent + (self.in_flight + 1) * ESTIMATE <= self.up_to:
            self.in_flight += 1
            self.up_to = 0 if self.reply.for_one_call else self.up_to

    def get_a_reply(self):
        if self.in_flight:
            self.in_flight, self.floor = self.in_flight - 1, {}
            self.spent += self.chance.randint(1, LARGEST_REPLY)


@pytest.mark.parametrize("seed", range(12))
def test_a_budget_is_used_up_and_passed_by_less_than_one_reply(seed):
    chance, ledger = random.Random(seed), Ledger()
    limit = chance.choice([1, 25, 300, 1500])
    runs = [Spender(ledger, f"r{n}", limit, chance) for n in range(chance.choice([1, 3, 20]))]
    while open := [run for run in runs if not run.is_stopped]:
        run = chance.choice(open)
        chance.choices([run.call, run.get_a_reply, run.send, run.enter], [10, 10, 2, 1])[0]()
    total = sum(run.spent for run in runs)
    assert limit <= total < limit + LARGEST_REPLY
    assert ledger.spent["tokens"] == total


def request(run, **fields):
    return DrawRequest(**{"run": run, "claim": 1, "spent": {}, "limits": {"steps": 1}} | fields)


def test_an_audit_counts_what_a_run_never_told_and_takes_its_block_back():
    ledger, limits = Ledger(), {"steps": 2}
    for run in "abc":
        ledger.take(request(run, enters=Terms(per="day"), limits=limits), NOW)
    verdicts = [ledger.take(request(run, needs={"steps": 1}), NOW).verdict for run in "abc"]
    assert verdicts == ["go", "go", "wait"]
    ledger.take_audited(Audited(run="a", spent={"steps": 1}, has_ended=True), NOW, NOW)
    ledger.take_audited(Audited(run="b", spent={"steps": 0}), NOW - 1, NOW)
    assert ledger.take(request("c", needs={"steps": 1}), NOW).verdict == "wait"
    ledger.take_audited(Audited(run="b", spent={"steps": 0}), NOW, NOW)
    assert ledger.take(request("c", needs={"steps": 1}), NOW).verdict == "go"
    assert ledger.spent["steps"] == 1


@pytest.mark.parametrize("then", [{"leaves": "for_now"}, {"claim": 2, "enters": Terms(per="day")}])
def test_a_reply_that_an_audit_came_too_soon_for_is_still_counted(then):
    ledger = Ledger()
    ledger.take(request("a", enters=Terms(per="day")), NOW)
    ledger.take_audited(Audited(run="a", spent={"cost": 1}), NOW, NOW)
    for _ in range(2):
        ledger.take(request("a", spent={"cost": 3}, **then), NOW)
    assert ledger.spent["cost"] == 3


def test_a_new_period_forgets_what_was_spent_and_what_the_operator_added():
    ledger, tomorrow = Ledger(), end_of("day", NOW)
    grant = Grant(id="q1", amount={"steps": 2}, until=tomorrow)
    ledger.take(request("a", enters=Terms(per="day")), NOW)
    asked = request("a", spent={"steps": 3}, needs={"steps": 1}, grant=grant)
    assert ledger.take(asked, tomorrow - 1).verdict == "spent"
    assert ledger.allowed == {"steps": 3}
    assert ledger.take(asked, tomorrow).verdict == "go"
    assert (ledger.allowed, ledger.spent["steps"]) == ({"steps": 1}, 0)


def test_the_queue_goes_by_priority_and_then_by_age():
    ledger = Ledger()
    for run, priority, age in [("first", 3, 0), ("young", 3, 2), ("old", 3, 1), ("urgent", 1, 3)]:
        terms = Terms(per="day", running=1, priority=priority, started_at=age)
        ledger.take(request(run, enters=terms), NOW)
    order = ["first"]
    for _ in range(3):
        ledger.take(request(order[-1], leaves="for_another_worker"), NOW)
        assert not ledger.admit(NOW)
        ledger.take(request(order[-1], leaves="for_now"), NOW)
        order += ledger.admit(NOW)
    assert order == ["first", "urgent", "old", "young"]


def test_periods_follow_the_calendar_in_utc():
    ends = [end_of(period, NOW) for period in ("hour", "day", "week", "month")]
    days = [(2026, 12, 31, 9), (2027, 1, 1), (2027, 1, 4), (2027, 1, 1)]
    assert ends == [datetime(*day, tzinfo=UTC).timestamp() for day in days]


@pytest.mark.parametrize(
    "given",
    [
        *({"cost": it} for it in (0, -1, float("nan"), float("inf"), "20", True)),
        *({"tokens": 1.5}, {"steps": 0}, {"running": -1}, {"per": "year"}, {"on_limit": "wrap_up"}),
    ],
)
def test_a_bad_allowance_names_its_field(given):
    with pytest.raises(InvalidRequestError, match=f"^{next(iter(given))} "):
        OwnerLimits(**given)
