"""Lets an agent activity into the ledgers that it draws on, and looks runs up for a ledger."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.contract import budget, names, owners
from strands_belay.contract.allowances import OwnerLimits, Spending, Used, end_of
from strands_belay.contract.errors import BelayError, InvalidRequestError, NotFoundError
from strands_belay.contract.journal.entries import Enqueue, Entry, Stay
from strands_belay.contract.ledger import Audited, Ledger, Terms
from strands_belay.contract.protocol import AttemptInput, AttemptResult, Spender
from strands_belay.contract.wire import Json
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.budget import Drawing, current_drawings
from strands_belay.engine.attempt.ledgers import LedgerLink
from strands_belay.history.runs import RunReader
from strands_belay.history.source import RPC_TIMEOUT, Source, is_open

LimitsOfOwner = Callable[[str], OwnerLimits | Awaitable[OwnerLimits | None] | None]

_READ_AT_ONCE = 10


class BudgetActivities:
    def __init__(self, owner_limits: LimitsOfOwner | None) -> None:
        if owner_limits is not None and not callable(owner_limits):
            raise InvalidRequestError(
                "owner_limits must be a function of the owner's name, such as "
                f"lambda owner: OwnerLimits(cost=20), not {type(owner_limits).__name__!r}."
            )
        self._owner_limits = owner_limits

    async def within_budgets(
        self, input: AttemptInput, attempt: Callable[[], Awaitable[AttemptResult]] | None
    ) -> AttemptResult:
        """Make the attempt with an account in each of its ledgers. A pipeline has none to make."""
        spender = input.spender or Spender()
        if self._owner_limits and not input.spender and owners.prefix_of(_run_id()):
            # A format 2 workflow scheduled this activity. The next one will name the owner.
            return AttemptResult(kind="handover", cause="stale")
        try:
            allowance = await self._allowance_of(spender.owner)
        except Exception as error:
            failure = failures.describe(error, during="owner_limits raised ")
            # Work that has been done is not thrown away for a lookup that may soon work again.
            failure = failure.model_copy(update={"retryable": any(spender.spent.values())})
            return AttemptResult(kind="error", failure=failure)
        if attempt is None:
            return AttemptResult(kind="pipeline", workflow=input.agent)
        drawings, terms = _drawings(input, spender, allowance)
        current_drawings.set(drawings)
        result = None
        try:
            result = await _enter(drawings, terms, spender) or await attempt()
            return result
        finally:
            is_moving = result is not None and result.kind in ("rollover", "handover")
            for drawing in [] if result and result.kind == "queued" else drawings:
                drawing.leave("for_another_worker" if is_moving else "for_now")

    async def _allowance_of(self, owner: str | None) -> OwnerLimits | None:
        if owner is None or self._owner_limits is None:
            return None
        found = await asyncio.to_thread(self._owner_limits, owner)
        found = await found if inspect.isawaitable(found) else found
        if not isinstance(found, OwnerLimits | None):
            raise InvalidRequestError(
                f"owner_limits must return an OwnerLimits or None, not {type(found).__name__!r}."
            )
        return found

    @activity.defn(name=names.AUDIT_ACTIVITY)
    async def audit(self, runs: dict[str, bool]) -> list[Json]:
        """Each run comes with whether it has an account, and so whether its spending matters."""
        return [it.wire() for it in await _look_up(runs, even_at_work=False)]

    @activity.defn(name=names.SPEND_ACTIVITY)
    async def spend(self, owner: str) -> Json:
        try:
            allowance = await self._allowance_of(owner)
        except Exception as error:
            message = f"owner_limits raised {type(error).__name__}."
            raise ApplicationError(message, type=BelayError.__name__) from error
        ledger, now = await _read_ledger(owner), time.time()
        if allowance:
            ledger.limits, ledger.per = budget.amount_of(allowance), allowance.per
        ledger.turn_to(now)
        # Runs at work tell the ledger of their spending only now and then.
        at_work = ledger.at_work
        found = await _look_up(dict.fromkeys(at_work, True), even_at_work=True)
        untold = (budget.minus(it.spent or {}, at_work[it.run].spent) for it in found)
        used = budget.total([ledger.spent, *(budget.larger(it, {}) for it in untold)])
        fields: Json = {"owner": owner, "running_limit": allowance and allowance.running}
        fields["running"] = sum(it.is_at_work for it in found)
        fields["queued"] = len(ledger.accounts) - len(at_work)
        if allowance:
            resets_at = datetime.fromtimestamp(end_of(allowance.per, now), UTC)
            fields |= {"used": Used.model_validate(used), "limit": ledger.allowed}
            fields |= {"per": allowance.per, "resets_at": resets_at}
        return Spending(**fields).wire()


def _run_id() -> str:
    return activity.info().workflow_id or ""


def _drawings(
    input: AttemptInput, spender: Spender, allowance: OwnerLimits | None
) -> tuple[list[Drawing], Terms]:
    """The owner's comes first, if there is one, and the terms are for that."""
    client, run, claim = activity.client(), _run_id(), input.claim.claim
    drawings = [Drawing.on(client, it, run, claim, spender.spent) for it in spender.budgets]
    if allowance is None and spender.running is None:
        return drawings, Terms()
    allowance = allowance or OwnerLimits(per="hour")
    queue = input.task_queue or activity.info().task_queue
    link = LedgerLink(client, names.owners_ledger_id(queue, spender.owner), queue, Ledger())
    terms = Terms(
        per=allowance.per,
        running=min(filter(None, (allowance.running, spender.running)), default=None),
        priority=spender.priority,
        started_at=spender.started_at,
    )
    return [Drawing(link, run, claim, allowance, spender.spent), *drawings], terms


async def _enter(drawings: list[Drawing], terms: Terms, spender: Spender) -> AttemptResult | None:
    """The activity's result, if there is to be no attempt."""

    async def enter_all() -> bool:
        for drawing in drawings:
            if not await drawing.enter(terms if isinstance(drawing.of, OwnerLimits) else Terms()):
                return False
        return True

    if not drawings:
        return None
    # A draining worker runs no workflows, so a ledger may have no worker to answer it.
    entering = asyncio.create_task(enter_all())
    draining = asyncio.create_task(activity.wait_for_worker_shutdown())
    try:
        await asyncio.wait([entering, draining], return_when=asyncio.FIRST_COMPLETED)
        if not entering.done():
            return AttemptResult(kind="handover", cause="shutdown")
    finally:
        entering.cancel()
        draining.cancel()
    if entering.result():
        return None
    entries: list[Entry] = [Enqueue()]
    if (queue := activity.info().task_queue).startswith(names.OWN_QUEUE_PREFIX):
        entries.append(Stay(queue=queue, id=spender.kept))
    return AttemptResult(kind="queued", entries=[entry.wire() for entry in entries])


async def _read_ledger(owner: str) -> Ledger:
    id = names.owners_ledger_id(activity.info().task_queue, owner)
    try:
        handle = activity.client().get_workflow_handle(id)
        return Ledger.model_validate(await handle.query(names.LEDGER, rpc_timeout=RPC_TIMEOUT))
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    return Ledger()


async def _look_up(runs: dict[str, bool], *, even_at_work: bool) -> list[Audited]:
    client, slots = activity.client(), asyncio.Semaphore(_READ_AT_ONCE)

    async def look_up(run: str) -> Audited:
        async with slots:
            found = await _standing_of(client, run)
            if runs[run] and (even_at_work or not found.is_at_work):
                with suppress(NotFoundError):
                    spent = budget.used_by(await RunReader(client, run).state(whole=False))
                    return found.model_copy(update={"spent": spent})
            return found

    return await asyncio.gather(*map(look_up, runs))


async def _standing_of(client: Client, run: str) -> Audited:
    described: Any = await Source(client, run, "run").describe()
    if described is None or not is_open(described):
        return Audited(run=run, has_ended=True)
    pending = described.raw_description.pending_activities
    is_at_work = any(it.activity_type.name == names.AGENT_ACTIVITY for it in pending)
    # During a workflow task, history can lack the last writes of an activity that has ended.
    is_at_work |= described.raw_description.HasField("pending_workflow_task")
    return Audited(run=run, is_at_work=is_at_work)
