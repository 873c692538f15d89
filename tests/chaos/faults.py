"""The harm that is done to a fleet, and when.

Each fault waits for 1 to 6 new lines in the ledger, and a fault of a worker hits one that has just
written. Faults overlap. The last four kinds are made by the victim's proxy in `network.py`.

- `kill`: `kill -9`, and a new process within 2 s.
- `freeze`: SIGSTOP for 4 to 9 s, so the worker wakes to find its runs taken over.
- `blink`: SIGSTOP for 0.2 to 3.2 s, which races the heartbeat timeout.
- `drain`: SIGTERM, and a new worker.
- `skew`: The same, and the new worker's `time.time()` is an hour ahead or behind.
- `poison`: A run starts whose model call sends its worker SIGKILL on every attempt. Each such
  worker is replaced.
- `restart`: `kill -9` of the Temporal server, which starts again on the same file within 2 s.
- `empty`: `kill -9`, and an empty server within 4 s.
- `stall`: SIGSTOP for 0.2 to 3.2 s, which races the 1 s after which it counts as down.
- `partition`: Nothing passes to or from Temporal for 2 to 8 s. Half the time the connections are
  then reset.
- `one_way`: The same in one direction, with no reset.
- `lost_reply`: Replies are held for up to 1.1 s and then lost, so Temporal has acted on requests
  that the victim sees fail.
- `lag`: 50 to 550 ms of latency each way, for 5 s.
"""

import asyncio
import signal
import time
from contextlib import suppress

from tests.chaos import script
from tests.chaos.network import BACK, OUT
from tests.chaos.stories.story import insist

_NETWORK = {"partition": 3, "one_way": 2, "lag": 2, "lost_reply": 5}
WEIGHTS = {
    ("kill", "worker"): 8,
    ("freeze", "worker"): 4,
    ("blink", "worker"): 3,
    ("drain", "worker"): 4,
    ("skew", "worker"): 3,
    ("poison", "run"): 0.3,
    ("kill", "gateway"): 5,
    ("restart", "server"): 1,
    ("empty", "redis"): 3,
    ("stall", "redis"): 3,
    **{
        (kind, role): _NETWORK[kind]
        for role in ("worker", "gateway", "client")
        for kind in _NETWORK
    },
}
"""By kind and victim. A freeze outlasts the heartbeat timeout, and a blink may or may not."""
KINDS = list(dict.fromkeys(kind for kind, _ in WEIGHTS))
NEEDING_THIS_VERSION = ("skew", "poison")
NEEDING_REDIS = ("empty", "stall")
_SKEW_SECONDS = 3600
_POISON_SECONDS = 180
_MOST_LINES = 6
_DRAIN_SECONDS = 90
_IDLE_SECONDS = 20


class Saboteur:
    def __init__(self, fleet, ledger):
        self.done = []
        """The kind and the victim's role of each fault."""
        self.poison_complaints: list[str] = []
        self._poison_runs = 0
        self._fleet, self._ledger = fleet, ledger

    async def strike(self, chance, count, kinds, *, upgrade):
        """Faults overlap. Returns once all that they broke has been put back."""
        plan = deal(chance, count, kinds)
        if upgrade:
            await self._carry_out(plan[: count // 2], chance)
            await self._upgrade_all()
            plan = plan[count // 2 :]
        await self._carry_out(plan, chance)
        await self._fleet.replace_poisoned()

    async def _upgrade_all(self):
        """Every old worker has exited before the first new one starts."""
        old = [it for it in self._fleet.healthy if it.role == "worker"]
        await self._victims("drain", "worker", _MOST_LINES)
        self._ledger.write("upgrade")
        for worker in old:
            self._fleet.healthy.remove(worker)
            worker.process.signal(signal.SIGTERM)
        await asyncio.gather(*map(self._see_out, old))
        await asyncio.gather(*(self._fleet.add_worker(released=False) for _ in old))

    async def _carry_out(self, plan, chance):
        async with asyncio.TaskGroup() as faults:
            for kind, role in plan:
                length, lines, pick = (
                    chance.random(),
                    chance.randint(1, _MOST_LINES),
                    chance.random(),
                )
                await asyncio.sleep(chance.random() / 10)
                victims = await self._victims(kind, role, lines)
                if victim := victims[int(pick * len(victims))]:
                    self._fleet.healthy.remove(victim)
                self._ledger.write("fault", fault=kind, role=role, victim=victim and victim.pid)
                faults.create_task(getattr(self, f"_{kind}")(victim, length))
                self.done.append((kind, role))

    async def _victims(self, kind, role, lines):
        """Paced by the ledger and not the clock, or a slow machine would get nothing done."""
        since, offset = time.time(), self._ledger.path.stat().st_size
        while True:
            pids = [it.pid for it in self._ledger.read(offset)]
            idle = time.time() > since + _IDLE_SECONDS
            victims = [it for it in self._fleet.healthy if it.role == role]
            if role in ("server", "run", "redis"):
                victims = [None]
            elif role == "worker" and not idle:
                victims = [it for it in victims if it.pid in pids[lines - 1 :]]
            if victims and (len(pids) >= lines or idle):
                return victims
            await asyncio.sleep(0.05)

    async def _kill(self, victim, length):
        await victim.process.kill()
        await asyncio.sleep(2 * length)
        if victim.role == "gateway":
            await self._fleet.add_gateway(victim.port)
        else:
            await self._fleet.add_worker(released=victim.released)

    async def _drain(self, worker, length, skew=0):
        worker.process.signal(signal.SIGTERM)
        await self._fleet.add_worker(released=worker.released, skew=skew)
        await self._see_out(worker)

    async def _skew(self, worker, length):
        await self._drain(worker, length, skew=_SKEW_SECONDS if length > 0.5 else -_SKEW_SECONDS)

    async def _poison(self, nobody, length):
        """That its neighbours do not fail is checked with their own stories."""
        self._poison_runs += 1
        id, belay = f"poison-{self._poison_runs}", self._fleet.clients[0]
        await insist(lambda: belay.start("poison", "Go.", id=id))
        ending, deadline = (
            asyncio.create_task(insist(belay.get(id).result)),
            time.time() + _POISON_SECONDS,
        )
        while not ending.done() and time.time() < deadline:
            await asyncio.wait([ending], timeout=0.2)
            await self._fleet.replace_poisoned()
        if ending.cancel():
            self.poison_complaints.append(f"{id} is still open after {_POISON_SECONDS} s")
            await insist(belay.get(id).stop)
            return
        result = ending.result()
        kills = sum(it.kind == "poisoned" and it.by == id for it in self._ledger.read())
        if result.status != "failed" or "kills its workers" not in result.error:
            self.poison_complaints.append(f"{id} is {result.status}: {result.error}")
        if kills > script.MAX_ATTEMPTS:
            self.poison_complaints.append(f"{id} killed {kills} workers")
        if not any(f"Run {id!r} has lost" in log for log in self._fleet.logs()):
            self.poison_complaints.append(f"no worker's log names {id}")

    async def _see_out(self, worker):
        with suppress(TimeoutError):
            await asyncio.wait_for(worker.process.exited(), _DRAIN_SECONDS)
        if worker.process.code != 0 and not self._fleet.is_poisoned(worker):
            self._fleet.complaints.append(f"{worker.name} has the exit code {worker.process.code}")

    async def _restart(self, nobody, length):
        await self._fleet.restart_server(after=2 * length)

    async def _empty(self, nobody, length):
        async with self._fleet.redis_turn:
            self._fleet.redis.kill()
            await asyncio.sleep(4 * length)
            await self._fleet.redis.start()

    async def _stall(self, nobody, length):
        async with self._fleet.redis_turn:
            self._fleet.redis.freeze()
            await asyncio.sleep(0.2 + 3 * length)
            self._fleet.redis.thaw()

    async def _freeze(self, worker, length):
        await self._suspend(worker, 4 + 5 * length)

    async def _blink(self, worker, length):
        await self._suspend(worker, 0.2 + 3 * length)

    async def _suspend(self, worker, seconds):
        worker.process.signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        worker.process.signal(signal.SIGCONT)
        self._ledger.write("thaw", victim=worker.pid)
        self._fleet.healthy.append(worker)

    async def _partition(self, victim, length):
        await self._hold(victim, 2 + 6 * length, OUT, BACK, resets=length > 0.5)

    async def _one_way(self, victim, length):
        await self._hold(victim, 2 + 6 * length, OUT if int(length * 100) % 2 else BACK)

    async def _lost_reply(self, victim, length):
        await self._hold(victim, 0.1 + length, BACK, resets=True)

    async def _hold(self, victim, seconds, *directions, resets=False):
        with victim.link.holding(*directions):
            await asyncio.sleep(seconds)
            if resets:
                victim.link.reset()
        self._fleet.healthy.append(victim)

    async def _lag(self, victim, length):
        victim.link.latency = 0.05 + length / 2
        await asyncio.sleep(5)
        victim.link.latency = 0
        self._fleet.healthy.append(victim)


def deal(chance, count, kinds):
    """In proportion to their weights, but with one of each first, for a short round's sake.

    Each of `kinds` is a kind of fault, or a kind with its victim.
    """
    faults = [fault for fault in WEIGHTS if fault[0] in kinds or fault in kinds]
    first = chance.sample(faults, len(faults))
    rest = chance.choices(faults, [WEIGHTS[fault] for fault in faults], k=count)
    return [*first, *rest][:count]
