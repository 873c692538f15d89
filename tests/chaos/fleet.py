"""The workers, gateways and clients of a round. Each reaches Temporal through a link of its own."""

import asyncio
import os
import sys
from dataclasses import dataclass
from typing import Any

from temporalio.client import Client, Interceptor, OutboundInterceptor

from strands_belay import Belay
from strands_belay.contract.names import RESPOND, STEER, TASK_QUEUE
from strands_belay.devserver.process import HOST, free_port
from tests.chaos import web
from tests.chaos.network import Link
from tests.processes import READY, Process

WORKERS, GATEWAYS, CLIENTS = 5, 2, 3


@dataclass(eq=False)
class Member:
    role: str
    name: str
    link: Link
    process: Any = None
    """A client has none, because it is in the harness's own process."""
    port: int = 0
    released: bool = False

    @property
    def pid(self):
        return self.process.pid if self.process else None


class _AsTheReleasedClient(Interceptor):
    """Until the upgrade, an answer or a steer names no author, as one of the release's does.

    The released workers refuse one that has an author, so users upgrade their clients later.
    """

    def __init__(self, fleet):
        self._fleet = fleet

    def intercept_client(self, next):
        fleet = self._fleet

        class Outbound(OutboundInterceptor):
            async def start_workflow_update(self, input):
                if input.update in (RESPOND, STEER) and not fleet.has_new_workers:
                    input.args = input.args[:1]
                return await super().start_workflow_update(input)

        return Outbound(next)


class Fleet:
    def __init__(self, server, ledger, *, runtime, fencing, keep_alive, release, redis):
        """`release` is the folder of the source that the first workers run, if not this one."""
        self.healthy: list[Member] = []
        """Those that no fault is harming at present."""
        self.clients: list[Belay] = []
        self.gateways: list[str] = []
        self.complaints: list[str] = []
        self._server, self._ledger, self._runtime, self._release = server, ledger, runtime, release
        self._variables = os.environ | {
            "CHAOS_LEDGER": str(ledger.path),
            "CHAOS_FENCING": str(fencing),
            "CHAOS_KEEP_ALIVE": str(keep_alive),
            "BELAY_JWT_SECRET": web.SECRET,
        }
        self.redis, self.redis_turn = redis, asyncio.Lock()
        self._members: list[Member] = []
        self._server_turn, self._outages = asyncio.Lock(), 0

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for member in self.healthy:
            if member.process and member.process.code is not None and not self.is_poisoned(member):
                self.complaints.append(f"{member.name} ended by itself, with {member.process.code}")
        for member in self._members:
            member.link.close()
            if member.process:
                await member.process.kill()
                self._ledger.path.with_name(f"{member.name}.log").write_text(member.process.log)

    async def set_up(self):
        for _ in range(CLIENTS):
            member, address = await self._add("client")
            older = [_AsTheReleasedClient(self)] if self._release else []
            client = await Client.connect(address, runtime=self._runtime, interceptors=older)
            self.clients.append(Belay(client))
            self.healthy.append(member)
        ports = [free_port() for _ in range(GATEWAYS)]
        self.gateways = [f"http://{HOST}:{port}" for port in ports]
        workers = (self.add_worker(released=bool(self._release)) for _ in range(WORKERS))
        await asyncio.gather(*workers, *map(self.add_gateway, ports))

    @property
    def has_new_workers(self):
        return any(it.role == "worker" and not it.released for it in self._members)

    async def restart_server(self, after):
        async with self._server_turn:
            self._outages += 1
            await self._server.kill()
            await asyncio.sleep(after)
            await self._server.start()

    def is_poisoned(self, member):
        return any(it.kind == "poisoned" and it.pid == member.pid for it in self._ledger.read())

    async def replace_poisoned(self):
        """One that another fault is harming is replaced by that fault, or found here afterwards."""
        ended = [it for it in self.healthy if it.process and it.process.code is not None]
        poisoned = list(filter(self.is_poisoned, ended))
        for worker in poisoned:
            self.healthy.remove(worker)
        await asyncio.gather(*(self.add_worker(released=False) for _ in poisoned))

    def logs(self):
        return [member.process.log for member in self._members if member.process]

    async def add_worker(self, *, released, skew=0):
        """`skew` is how many seconds its clock is ahead."""

        async def start(address):
            if not released:
                words = ("tests.worker", "tests.chaos.app", address, TASK_QUEUE)
                return await Process.fork(*words, env=self._variables | {"CHAOS_SKEW": str(skew)})
            words = ("tests.chaos.released_app", address, TASK_QUEUE)
            variables = self._variables | {"PYTHONPATH": str(self._release)}
            return await Process.start(sys.executable, "-m", *words, env=variables)

        await self._launch("worker", start, READY, released=released)

    async def add_gateway(self, port):
        async def start(address):
            words = ("serve", "--address", address, "--port", port, "--jwt-audience", web.AUDIENCE)
            return await Process.fork("strands_belay", *words, env=self._variables)

        await self._launch("gateway", start, "Serving on", port=port)

    async def _add(self, role, **fields):
        name = f"{role}-{len(self._members)}"
        self._members.append(member := Member(role, name, Link(self._server.address), **fields))
        return member, await member.link.open()

    async def _launch(self, role, start, ready, **fields):
        while True:
            async with self._server_turn:
                outages = self._outages
            member, address = await self._add(role, **fields)
            member.process = await start(address)
            self._ledger.write(role, name=member.name, victim=member.pid, released=member.released)
            if await member.process.ever_logged(ready) or self.is_poisoned(member):
                self.healthy.append(member)
                return
            # One that finds no server says so and exits. A gateway also does if some outgoing
            # connection has been given its port in the meantime.
            is_taken = member.port and "in use" in member.process.log
            assert is_taken or outages != self._outages, member.process.log
