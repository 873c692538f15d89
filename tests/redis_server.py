"""A real Valkey or Redis on loopback, to kill, freeze and start again empty."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import asynccontextmanager
from unittest.mock import patch

from strands_belay.devserver.process import HOST, free_port
from strands_belay.live.redis_link import URL_VARIABLE
from tests.support import eventually

PROGRAM = shutil.which("valkey-server") or shutil.which("redis-server")


class RedisServer:
    def __init__(self):
        self._port = free_port()
        self.url = f"redis://{HOST}:{self._port}"
        self._process = None

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *exception):
        self.kill()

    async def start(self):
        assert PROGRAM, "Install valkey-server or redis-server, and put it on the PATH."
        options = ("--bind", HOST, "--port", str(self._port), "--save", "", "--appendonly", "no")
        self._process = subprocess.Popen([PROGRAM, *options], stdout=subprocess.DEVNULL)
        await eventually(self._is_listening)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._port)) == 0


@asynccontextmanager
async def used_by_every_process():
    """A server that this process, and any that it starts, uses."""
    async with RedisServer() as server:
        with patch.dict(os.environ, {URL_VARIABLE: server.url}):
            yield server
