"""What an attempt may spend: its own limits, and its blocks of the budgets that it shares.

A model call reserves its estimate in all of them at once. Any thread may do that, under the
journal's lock. The worker's loop talks to the ledgers.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from temporalio.client import Client

from strands_belay.contract import budget, names
from strands_belay.contract.allowances import OwnerLimits
from strands_belay.contract.budget import Amount
from strands_belay.contract.journal.entries import ShareBudget
from strands_belay.contract.ledger import DrawReply, DrawRequest, Grant, Ledger, Terms
from strands_belay.contract.requests.request import Limits, SharedBudget
from strands_belay.engine.attempt.journal import Journal
from strands_belay.engine.attempt.ledgers import LedgerLink

_IDLE_SECONDS = 15.0
"""A block that no call has used for this long goes back."""
_IDLE_SECONDS_IF_SCARCE = 0.5
_LONGEST_PAUSE_SECONDS = 5.0


@dataclass(eq=False)
class Reservation:
    """One model call's part of the budget, until the journal has what it used."""

    estimate: Amount
    """Empty once the call has ended."""
    caller: object
    """The invocation that makes the call."""
    used: Amount = field(default_factory=dict)


@dataclass(frozen=True)
class Exhausted:
    """A budget has nothing left, and no call under way could give any back."""

    spent: Amount
    limits: Amount
    shared: SharedBudget | None = None
    """The budget, if it is that of a pipeline or of another run."""
    allowance: OwnerLimits | None = None
    resets_at: float = 0
    allows_last_replies: bool = True
    """A run that is wrapping up may pass it."""


class Drawing:
    """One activity's account in one ledger."""

    def __init__(
        self, link: LedgerLink, run: str, claim: int, of: OwnerLimits | SharedBudget, spent: Amount
    ) -> None:
        self.link, self.of = link, of
        self.attempt: AttemptBudget | None = None
        self._told = DrawRequest(run=run, claim=claim, spent=spent)
        self._reply = DrawReply(verdict="go")
        self._replied_at = self._used_at = time.monotonic()
        self._needs: Amount | None = None
        self._is_asking = True
        """A request is on its way, or the first has yet to be sent."""
        self._has_left = False
        self._loop, self._wake = asyncio.get_running_loop(), asyncio.Event()
        self._serving: asyncio.Task[None] | None = None

    @classmethod
    def on(cls, client: Client, of: SharedBudget, run: str, claim: int, spent: Amount) -> "Drawing":
        opening = Ledger(spent=of.spent, members={of.holder: 0})
        return cls(LedgerLink(client, of.id, of.task_queue, opening), run, claim, of, spent)

    @property
    def limits(self) -> Amount:
        if isinstance(self.of, OwnerLimits):
            return budget.amount_of(self.of)
        if self.attempt is None:
            return self.of.limits
        if self.of.holder == self._told.run:
            return self.attempt.own_limits
        return next(it.limits for it in self.attempt.state.budgets if it.id == self.of.id)

    async def enter(self, terms: Terms, reserved: Amount | None = None) -> bool:
        """False if the run must wait in its owner's queue."""
        changes = {"enters": terms, "limits": self.limits, "reserved": reserved or {}}
        self._told = self._told.model_copy(update=changes)
        self._reply = await self.link.send(self._told)
        self._replied_at = self._used_at = time.monotonic()
        return self._reply.verdict != "queued"

    def serve(self, attempt: "AttemptBudget") -> None:
        self.attempt, self._is_asking = attempt, False
        attempt.learn(self._reply.floor)
        if not self._has_left:
            self._serving = asyncio.create_task(self._serve(attempt))

    def leave(self, how: Literal["for_now", "for_another_worker"]) -> None:
        """Nothing waits for the reply, so a slow ledger never holds up a stop."""
        self._has_left = True
        if self._serving:
            self._serving.cancel()
        self.link.send(self._request(leaves=how)).cancel()

    async def add_member(self, run: str) -> None:
        assert self.attempt
        await self._exchange(self.attempt, starts=[run])

    def obstacle(self, need: Amount, since: float) -> Exhausted | Literal["wait"] | None:
        """What keeps a call from starting, which has waited from the monotonic time `since`.

        A call asks its ledgers in one order, and keeps the blocks that it has while it waits for
        the next. Blocks of later ledgers go back as unused, so no two runs wait for each other.
        """
        assert self.attempt
        reply, self._used_at = self._reply, time.monotonic()
        if not self.limits:
            return None
        if reply.up_to is not None:
            after = budget.total([self.attempt.spent, self.attempt.reserved, need])
            if all(after[unit] <= most for unit, most in reply.up_to.items()):
                return None
        is_current = (self._told.limits, self._told.grant) == (self.limits, self._grant)
        if reply.verdict == "spent" and self._replied_at >= since and is_current:
            return self._exhausted(reply)
        if not self._is_asking:
            self._needs = budget.larger(self._needs or {}, need)
            self._wake_up()
        return "wait"

    def note_use(self, *, by_a_new_call: bool) -> None:
        self._used_at = time.monotonic()
        if by_a_new_call and self._reply.for_one_call:
            self._reply = DrawReply(verdict="go", is_scarce=True)
        self._wake_up()

    def _exhausted(self, reply: DrawReply) -> Exhausted:
        assert self.attempt
        if isinstance(self.of, OwnerLimits):
            return Exhausted(reply.spent, reply.limits, None, self.of, reply.resets_at, False)
        shared = next(it for it in self.attempt.state.budgets if it.id == self.of.id)
        if shared.holder == self._told.run:
            return Exhausted(reply.spent, reply.limits)
        return Exhausted(reply.spent, reply.limits, shared, allows_last_replies=shared.asks)

    @property
    def _grant(self) -> Grant | None:
        if not (self.attempt and isinstance(self.of, OwnerLimits)):
            return None
        asked = self.attempt.state.checkpoint.question(budget.ALLOWANCE)
        if asked is None or not isinstance(asked.answer, dict):
            return None
        id, until = f"{self._told.run}/{asked.interrupt.id}", asked.interrupt.reason["resets_at"]
        return Grant(id=id, amount=asked.answer, until=until)

    def _request(self, **fields: Any) -> DrawRequest:
        fields |= {"run": self._told.run, "claim": self._told.claim}
        if (attempt := self.attempt) is None:
            return DrawRequest(spent=self._told.spent, **fields)
        with attempt.lock:
            fields |= {"limits": self.limits, "floor": attempt.floor, "grant": self._grant}
            return DrawRequest(spent=attempt.spent, reserved=attempt.reserved, **fields)

    async def _serve(self, attempt: "AttemptBudget") -> None:
        waits_since = math.inf
        try:
            while True:
                await self._until_there_is_something_to_say(attempt)
                await self._exchange(attempt)
                now = time.monotonic()
                waits_since = min(waits_since, now) if self._reply.verdict == "wait" else math.inf
                if waits_since <= now:
                    await asyncio.sleep(min(0.1 + (now - waits_since) / 4, _LONGEST_PAUSE_SECONDS))
        except Exception as error:
            attempt.on_error(error)

    async def _until_there_is_something_to_say(self, attempt: "AttemptBudget") -> None:
        while True:
            self._wake.clear()
            with attempt.lock:
                left = 0 if self._needs else self._seconds_until_idle(attempt)
            if left is not None and left <= 0:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._wake.wait()

    def _seconds_until_idle(self, attempt: "AttemptBudget") -> float | None:
        """None if the ledger has nothing to get back or to learn."""
        told, reply = self._told, self._reply
        is_known = (told.spent, budget.total([told.reserved])) == (attempt.spent, attempt.reserved)
        is_in_use = any(attempt.reserved.values()) and not reply.is_scarce
        if is_in_use or (is_known and reply.up_to is None):
            return None
        is_long_kept = not reply.is_scarce and (reply.up_to is not None or not self.limits)
        seconds = _IDLE_SECONDS if is_long_kept else _IDLE_SECONDS_IF_SCARCE
        return self._used_at + seconds - time.monotonic()

    async def _exchange(self, attempt: "AttemptBudget", **fields: Any) -> None:
        with attempt.lock:
            told = self._told = self._request(needs=self._needs, **fields)
            self._reply, self._needs, self._is_asking = DrawReply(verdict="go"), None, True
        reply = await self.link.send(told)
        with attempt.lock:
            # A later request has given back whatever this reply holds.
            if told is self._told:
                self._reply, self._is_asking = reply, False
                self._replied_at = self._used_at = time.monotonic()
                self._wake.set()
            attempt.learn(reply.floor)

    def _wake_up(self) -> None:
        with suppress(RuntimeError):  # A thread can outlive the worker's loop.
            self._loop.call_soon_threadsafe(self._wake.set)


current_drawings: ContextVar[list[Drawing]] = ContextVar("belay_drawings")
"""Those of the agent activity, in the order in which a call gets its blocks."""


class AttemptBudget:
    def __init__(
        self, journal: Journal, default: Limits | None, on_error: Callable[[Exception], None]
    ) -> None:
        self.state, self.on_error = journal.state, on_error
        self.lock = journal.lock
        self.drawings: list[Drawing] = []
        self.floor: Amount | None = None
        """See `Ledger.floor`."""
        self._journal, self._default = journal, default
        self._reservations: set[Reservation] = set()
        self._changed: Future[None] | None = None
        self._sharing: asyncio.Task[None] | None = None

    def attach(self) -> None:
        """Draw through the accounts of the activity that this is called in."""
        self.drawings = current_drawings.get([])
        for drawing in self.drawings:
            drawing.serve(self)

    @property
    def own_limits(self) -> Amount:
        return budget.limits_of(self.state, self._default)

    @property
    def limited_units(self) -> set[str]:
        limits = [self.own_limits, self.state.share or {}, *(it.limits for it in self.drawings)]
        return {unit for each in limits for unit in each}

    @property
    def spent(self) -> Amount:
        """With the replies that have come, and are not in the journal yet."""
        return budget.total([budget.used_by(self.state), *(it.used for it in self._reservations)])

    @property
    def reserved(self) -> Amount:
        return budget.total(it.estimate for it in self._reservations)

    def reserve(
        self, estimate: Amount, caller: object, since: float, enclosing: Sequence[object]
    ) -> Reservation | Exhausted | Future[None]:
        """A future says to ask again when it is done. Call this with the lock held."""
        need = budget.larger(estimate, self.floor or {})
        # A model that asks an agent would wait for its own reply.
        goes_at_once = any(it.estimate and it.caller in enclosing for it in self._reservations)
        for obstacle in () if goes_at_once else self._obstacles(need, since):
            is_wrapping_up = self.state.wrapped_up is not None
            if isinstance(obstacle, Exhausted) and not (
                is_wrapping_up and obstacle.allows_last_replies
            ):
                return obstacle
            if obstacle == "wait":
                if self._changed is None:
                    self._changed = Future()
                    self._changed.set_running_or_notify_cancel()
                return self._changed
        self._reservations.add(reservation := Reservation(need, caller))
        self._note_use(by_a_new_call=True)
        return reservation

    def _obstacles(
        self, need: Amount, since: float
    ) -> Iterator[Exhausted | Literal["wait"] | None]:
        # The hooks before a call have counted it as a step already.
        own = {unit: it for unit, it in self.own_limits.items() if unit != "steps"}
        if budget.spent_unit(own, self.spent):
            yield Exhausted(self.spent, self.own_limits)
        elif not budget.has_room(own, self.spent, self.reserved, self.floor):
            yield "wait"
        most = budget.ceiling_on_last_replies(self.state, self._default)
        if budget.spent_unit(most, self.spent):
            yield Exhausted(self.spent, most, allows_last_replies=False)
        elif not budget.has_room(most, self.spent, self.reserved, self.floor):
            yield "wait"
        for drawing in self.drawings:
            yield drawing.obstacle(need, since)

    def end(self, reservation: Reservation, used: Amount, *, is_reported: bool) -> None:
        """The call is over. `is_reported` says that its provider has told what it `used`."""
        with self.lock:
            if is_reported and (estimate := reservation.estimate).keys() - {"steps"}:
                passed = {unit: it for unit, it in used.items() if it > estimate.get(unit, 0)}
                self.floor = budget.larger(self.floor or {}, passed)
            reservation.estimate, reservation.used = {}, used
            self._note_use(by_a_new_call=False)

    def release(self, reservation: Reservation) -> None:
        """The journal has what the call used."""
        with self.lock:
            self._reservations.discard(reservation)
            self._note_use(by_a_new_call=False)

    def learn(self, floor: Amount | None) -> None:
        with self.lock:
            if floor is not None:
                self.floor = budget.larger(self.floor or {}, floor)
            self._tell_those_waiting()

    async def share_with(self, run: str, client: Client, task_queue: str) -> list[SharedBudget]:
        """The budgets that a background run is to draw on. Call it on the worker's loop."""
        is_shared = any(it.holder == self.state.id for it in self.state.budgets)
        if self.own_limits and not is_shared:
            self._sharing = asyncio.create_task(self._share(client, task_queue))
        if self._sharing:
            await asyncio.shield(self._sharing)
        shared = [it for it in self.drawings if isinstance(it.of, SharedBudget)]
        await asyncio.gather(*(drawing.add_member(run) for drawing in shared))
        with self.lock:
            limits = {it.link.id: it.limits for it in shared}
            return [
                it.model_copy(update={"asks": False, "limits": limits[it.id]})
                for it in self.state.budgets
            ]

    def _share(self, client: Client, task_queue: str) -> Coroutine[Any, Any, None]:
        state = self.state
        with self.lock:
            own = SharedBudget(
                id=names.runs_ledger_id(state.id, state.started_at),
                task_queue=task_queue,
                holder=state.id,
                limits=self.own_limits,
                spent=self.spent,
            )
            self._journal.add(ShareBudget(budget=own))
            drawing = Drawing.on(client, own, state.id, state.claim, own.spent)
            drawing.attempt = self
            self.drawings.append(drawing)
            return self._enter(drawing, self.reserved)

    async def _enter(self, drawing: Drawing, reserved: Amount) -> None:
        # A later attempt must know of the ledger before any other run can have drawn on it.
        await asyncio.wrap_future(self._journal.write_now())
        await drawing.enter(Terms(), reserved)
        drawing.serve(self)

    def _note_use(self, *, by_a_new_call: bool) -> None:
        for drawing in self.drawings:
            drawing.note_use(by_a_new_call=by_a_new_call)
        if not by_a_new_call:
            self._tell_those_waiting()

    def _tell_those_waiting(self) -> None:
        changed, self._changed = self._changed, None
        if changed:
            changed.set_result(None)
