"""Keeps a few workers and a server going, and does harm to them."""

import asyncio
import os
import signal
import time
from collections import Counter
from contextlib import suppress

from tests.chaos.network import BACK, OUT, Link
from tests.processes import READY, Process

KINDS = {"kill": 7, "freeze": 5, "blink": 2, "drain": 4, "restart": 2}
KINDS |= {"partition": 4, "one_way": 3, "lag": 2, "lost_reply": 5}
"""With their weights. A freeze outlasts the heartbeat timeout, and a blink may or may not."""
WORKERS = 3
_DRAIN_SECONDS = 90
_IDLE_SECONDS = 20


class Saboteur:
    def __init__(self, server, task_queue, ledger, fencing):
        self.done = Counter()
        self.complaints = []
        self._server, self._ledger = server, ledger
        self._variables = {"CHAOS_LEDGER": str(ledger.path), "CHAOS_FENCING": str(fencing)}
        self._task_queue, self._links = task_queue, {}
        self._workers, self._healthy = [], []
        self._server_turn = asyncio.Lock()
        self._outages = 0

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for worker in self._healthy:
            if worker.code is not None:
                self.complaints.append(f"{self._name(worker)} ended by itself")
        for worker in self._workers:
            await worker.kill()
            self._links[worker].close()
            self._ledger.path.with_name(f"{self._name(worker)}.log").write_text(worker.log)

    def _name(self, worker):
        return f"worker-{self._workers.index(worker)}"

    async def set_up(self):
        for _ in range(WORKERS):
            await self._add_worker()

    async def strike(self, chance, count, kinds):
        """Faults overlap. Returns once all that they broke has been put back."""
        async with asyncio.TaskGroup() as faults:
            for kind in deal(chance, count, kinds):
                length, worker = chance.random(), await self._busy_worker(chance.randint(1, 50))
                await asyncio.sleep(chance.random() / 10)
                if kind != "restart":
                    self._healthy.remove(worker)
                self._ledger.write("fault", fault=kind, victim=worker.pid)
                faults.create_task(getattr(self, f"_{kind}")(worker, length))
                self.done[kind] += 1

    async def _busy_worker(self, lines):
        """Paced by the ledger and not the clock, or a slow machine would get nothing done."""
        since = time.time()
        while True:
            pids = [it.pid for it in self._ledger.read(last_bytes=30_000) if it.time > since]
            idle = time.time() > since + _IDLE_SECONDS
            for worker in self._healthy:
                if worker.pid in pids[lines - 1 :] or idle:
                    return worker
            await asyncio.sleep(0.05)

    async def _kill(self, worker, length):
        await worker.kill()
        await asyncio.sleep(2 * length)
        await self._add_worker()

    async def _freeze(self, worker, length):
        await self._suspend(worker, 4 + 5 * length)

    async def _blink(self, worker, length):
        await self._suspend(worker, 0.2 + 3 * length)

    async def _suspend(self, worker, seconds):
        worker.signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        worker.signal(signal.SIGCONT)
        self._ledger.write("thaw", victim=worker.pid)
        self._healthy.append(worker)

    async def _partition(self, worker, length):
        await self._hold(worker, 2 + 6 * length, OUT, BACK, resets=length > 0.5)

    async def _one_way(self, worker, length):
        await self._hold(worker, 2 + 6 * length, OUT if int(length * 100) % 2 else BACK)

    async def _lost_reply(self, worker, length):
        await self._hold(worker, 0.1 + length, BACK, resets=True)

    async def _hold(self, worker, seconds, *directions, resets=False):
        with self._links[worker].holding(*directions):
            await asyncio.sleep(seconds)
            if resets:
                self._links[worker].reset()
        self._healthy.append(worker)

    async def _lag(self, worker, length):
        self._links[worker].latency = 0.05 + length / 2
        await asyncio.sleep(5)
        self._links[worker].latency = 0
        self._healthy.append(worker)

    async def _drain(self, worker, length):
        worker.signal(signal.SIGTERM)
        await self._add_worker()
        with suppress(TimeoutError):
            await asyncio.wait_for(worker.exited(), _DRAIN_SECONDS)
        if worker.code != 0:
            self.complaints.append(f"{self._name(worker)} has the exit code {worker.code}")

    async def _restart(self, worker, length):
        async with self._server_turn:
            self._outages += 1
            await self._server.kill()
            await asyncio.sleep(2 * length)
            await self._server.start()

    async def _add_worker(self):
        while True:
            async with self._server_turn:
                outages = self._outages
            link = Link(self._server.address)
            arguments = ("tests.chaos.app", await link.open(), self._task_queue)
            worker = await Process.fork(
                "tests.worker", *arguments, env=os.environ | self._variables
            )
            self._links[worker] = link
            self._workers.append(worker)
            self._ledger.write("worker", name=self._name(worker), victim=worker.pid)
            if await worker.ever_logged(READY):
                self._healthy.append(worker)
                return
            # One that finds no server says so and exits.
            assert outages != self._outages, worker.log


def deal(chance, count, kinds):
    """In proportion to their weights, but with one of each first, for a short round's sake."""
    first = chance.sample(kinds, len(kinds))
    rest = chance.choices(kinds, [KINDS[kind] for kind in kinds], k=count)
    return [*first, *rest][:count]
