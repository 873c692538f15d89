"""A real Valkey or Redis on loopback, to kill, freeze and start again empty."""

import shutil
import signal
import socket
import subprocess

from strands_belay.devserver.process import HOST, free_port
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
