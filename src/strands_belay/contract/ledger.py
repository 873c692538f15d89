"""The ledger of a budget that several runs draw on: an owner's, a pipeline's or a run's.

Each attempt enters the ledger, draws blocks, and leaves. A block is what its model calls may
reserve without asking again. A run always tells what it has spent in all, so a message that comes
twice counts once. The run's journal has that figure too, so a dead worker loses none of it.

This module is pure. `workflows/ledger.py` keeps a ledger in Temporal.
"""

import math
from typing import Literal

from pydantic import Field

from strands_belay.contract import budget
from strands_belay.contract.allowances import Period, end_of
from strands_belay.contract.budget import Amount
from strands_belay.contract.journal.state import Record
from strands_belay.contract.requests.request import DEFAULT_PRIORITY
from strands_belay.contract.wire import Wire

_CALLS_IN_A_BLOCK = 20
_PLENTY_OF_CALLS = 4
_SCARCE_SECONDS = 30
"""For this long after a run had to wait, the others give back at once what they are not using."""
_CLOSED_REMEMBERED = 500
MOST_QUEUED = 4000
"""The state must fit a payload. A run beyond these is not remembered, and asks again by itself."""


class Terms(Wire):
    """What an attempt knows as it enters."""

    per: Period | None = None
    """Only an owner's ledger has one."""
    running: int | None = None
    priority: int = DEFAULT_PRIORITY
    started_at: float = 0


class Grant(Wire):
    """What the operator has added to an owner's allowance."""

    id: str
    amount: Amount
    until: float
    """The end of the period in which it was asked for."""


class DrawRequest(Wire):
    """An attempt gives back what is left of its block, and may ask for another."""

    run: str
    claim: int
    spent: Amount
    reserved: Amount = {}
    """For its calls that are under way."""
    limits: Amount = {}
    """As far as the run knows."""
    needs: Amount | None = None
    """The estimate for the call that is waiting."""
    floor: Amount | None = None
    grant: Grant | None = None
    starts: list[str] = []
    """The ids of background runs that will draw here."""
    enters: Terms | None = None
    leaves: Literal["for_now", "for_another_worker"] | None = None
    """A run that is only moving keeps its place among those that work."""


class DrawReply(Wire):
    verdict: Literal["go", "wait", "spent", "queued"]
    up_to: Amount | None = None
    """The block: what the run's spending and reservations may come to in all."""
    for_one_call: bool = False
    """The block passes a limit, or no estimate has been tried yet."""
    is_scarce: bool = False
    floor: Amount | None = None
    limits: Amount = {}
    spent: Amount = {}
    """By all who draw on the budget."""
    resets_at: float = 0


class Audited(Wire):
    """What Temporal says of a run that the ledger has not heard from."""

    run: str
    spent: Amount | None = None
    """None if its history was not read, or is gone."""
    is_at_work: bool = False
    has_ended: bool = False


class Account(Record):
    """A run that is at work, or in the queue."""

    claim: int
    spent: Amount
    held: Amount = Field(default_factory=dict)
    """Its reservations and its block, beyond `spent`."""
    heard_at: float = 0
    queued_as: Terms | None = None


class Ledger(Record):
    limits: Amount = Field(default_factory=dict)
    spent: Amount = Field(default_factory=dict)
    floor: Amount | None = None
    """The largest reply that passed its estimate. None until there has been a reply."""
    usual: Amount | None = None
    """The latest estimate. It sizes the block that an attempt gets as it enters."""
    accounts: dict[str, Account] = Field(default_factory=dict)
    closed: dict[str, Account] = Field(default_factory=dict)
    """Recent accounts. A run's last word can come after an audit has closed its account."""
    members: dict[str, float] = Field(default_factory=dict)
    """A pipeline's or a run's ledger lasts until these runs have ended. Each has a time."""
    per: Period | None = None
    resets_at: float = 0
    grants: dict[str, Amount] = Field(default_factory=dict)
    running: int | None = None
    waited_at: float = 0
    """When a run was last told to wait."""
    short_at: float = 0
    """The same, leaving out the waits for the first reply."""

    @property
    def allowed(self) -> Amount:
        added = budget.total(self.grants.values())
        return {unit: round(it + added[unit], 12) for unit, it in self.limits.items()}

    @property
    def at_work(self) -> dict[str, Account]:
        return {run: it for run, it in self.accounts.items() if it.queued_as is None}

    def has_waiters(self, now: float) -> bool:
        has_a_queue = any(it.queued_as for it in self.accounts.values())
        return has_a_queue or now - self.waited_at < _SCARCE_SECONDS

    def turn_to(self, now: float) -> None:
        """Start afresh if the period has ended."""
        if self.per is None:
            return
        if now >= self.resets_at > 0:
            self.spent, self.grants, self.floor = {}, {}, self.floor and {}
        self.resets_at = end_of(self.per, now)

    def take(self, request: DrawRequest, now: float) -> DrawReply:
        self.turn_to(now)
        account = self.accounts.get(request.run) or self.closed.get(request.run)
        if account and account.claim > request.claim:
            return self._reply("wait")  # This attempt has lost its run.
        self._learn(request, now)
        is_new = request.run not in self.accounts
        self.closed.pop(request.run, None)
        account = account or Account(claim=request.claim, spent=request.spent)
        self.accounts[request.run] = account
        self._settle(account, request.spent, is_exact=account.claim == request.claim)
        account.claim, account.held, account.heard_at = request.claim, request.reserved, now
        if request.leaves:
            account.held = {}
            if request.leaves == "for_now":
                self._close(request.run)
            return self._reply("go")
        if (terms := request.enters) and (is_new or account.queued_as):
            account.queued_as = terms if terms.running else None
            if account.queued_as and request.run not in self._next_in_the_queue():
                if len(self.accounts) > MOST_QUEUED:
                    del self.accounts[request.run]
                return self._reply("queued")
            account.queued_as = None
        return self._draw(account, request, now)

    def admit(self, now: float) -> list[str]:
        """Give the free places to queued runs, and return their ids."""
        for run in (admitted := self._next_in_the_queue()):
            self.accounts[run].queued_as, self.accounts[run].heard_at = None, now
        return admitted

    def to_audit(self, heard_before: float) -> list[tuple[str, bool]]:
        """The runs that have been silent, each with whether it has an account."""
        heard = self.members | {run: it.heard_at for run, it in self.at_work.items()}
        return [(run, run in self.accounts) for run in sorted(heard) if heard[run] <= heard_before]

    def take_audited(self, audited: Audited, heard_before: float, now: float) -> None:
        """Count what a run never told of, and take back what it held."""
        self.turn_to(now)
        account = self.accounts.get(audited.run)
        if audited.is_at_work or (account and account.heard_at > heard_before):
            return
        if account:
            self._settle(account, audited.spent or account.spent, is_exact=False)
            self._close(audited.run)
        if audited.has_ended:
            self.members.pop(audited.run, None)

    def _close(self, run: str) -> None:
        account = self.closed[run] = self.accounts.pop(run)
        account.held = {}
        if len(self.closed) > _CLOSED_REMEMBERED:
            del self.closed[min(self.closed, key=lambda it: self.closed[it].heard_at)]

    def _learn(self, request: DrawRequest, now: float) -> None:
        if request.enters and request.enters.per:
            self.limits, self.per = request.limits, request.enters.per
            self.running = request.enters.running or self.running
            self.turn_to(now)
        elif self.per is None:
            # An answer can only add to a run's budget, and not every run has heard of it.
            self.limits = budget.larger(self.limits, request.limits)
        if request.floor is not None:
            self.floor = budget.larger(self.floor or {}, request.floor)
        if request.grant and request.grant.until == self.resets_at:
            self.grants[request.grant.id] = request.grant.amount
        self.members |= dict.fromkeys(request.starts, now)
        self.usual = request.needs or self.usual

    def _settle(self, account: Account, spent: Amount, *, is_exact: bool) -> None:
        """A journal can lack a reply that a dead worker had told of: no step, but paid for."""
        more = budget.minus(spent, account.spent)
        more = more if is_exact else budget.larger(more, {}) | {"steps": more.get("steps", 0)}
        self.spent, account.spent = budget.larger(budget.total([self.spent, more]), {}), spent

    def _next_in_the_queue(self) -> list[str]:
        queued = [
            (terms.priority, terms.started_at, run)
            for run, account in self.accounts.items()
            if (terms := account.queued_as)
        ]
        free = (self.running or 0) - (len(self.accounts) - len(queued))
        return [run for _, _, run in sorted(queued)[:free]] if free > 0 else []

    def _draw(self, account: Account, request: DrawRequest, now: float) -> DrawReply:
        limits, at_work = self.allowed, self.at_work.values()
        wanted = request.needs or (self.usual if request.enters else None)
        if wanted is None:
            return self._reply("go")
        held = budget.total(it.held for it in at_work)
        if not budget.has_room(limits, self.spent, held, self.floor):
            if request.needs is None:
                return self._reply("go")
            if budget.spent_unit(limits, self.spent):
                return self._reply("spent")
            self.waited_at = now
            self.short_at = self.short_at if self.floor is None else now
            return self._reply("wait")
        needs = budget.larger(wanted, self.floor or {})
        left = budget.minus(limits, budget.total([self.spent, held]))
        fits = min((it / needs[unit] for unit, it in left.items() if needs.get(unit)), default=1e9)
        is_untried = self.floor is None and bool(limits.keys() - {"steps"})
        # Half of what is left is kept for runs that need more, or have yet to start.
        calls = min(math.floor(fits / (2 * len(at_work))), _CALLS_IN_A_BLOCK)
        calls = 1 if is_untried else max(calls, 1)
        was_short = now - self.short_at < _SCARCE_SECONDS
        is_scarce = is_untried or was_short or fits - calls < _PLENTY_OF_CALLS
        if is_scarce and request.needs is None:
            return self._reply("go")
        account.held = budget.total([account.held, *[needs] * calls])
        block = {
            "up_to": {
                unit: it
                for unit, it in budget.total([account.spent, account.held]).items()
                if unit in limits
            },
            "for_one_call": is_untried or fits < 1,
            "is_scarce": is_scarce,
        }
        return self._reply("go").model_copy(update=block)

    def _reply(self, verdict: Literal["go", "wait", "spent", "queued"]) -> DrawReply:
        if verdict != "spent":
            return DrawReply(verdict=verdict, floor=self.floor)
        return DrawReply(
            verdict=verdict, limits=self.allowed, spent=self.spent, resets_at=self.resets_at
        )
