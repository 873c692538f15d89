import logging

import pytest

from tests.gateway import agents
from tests.gateway.support import serving


@pytest.fixture(scope="package")
async def belay(env):
    async with env.worker(agents.plugin()) as belay:
        yield belay
        # The worker would wait out its whole grace period for a run that is held at a gate.
        for gate in list(agents.gates.values()):
            gate.open()


@pytest.fixture(scope="package")
async def http(belay):
    async with serving(belay, temporal_ui="http://127.0.0.1:1/ui/") as http:
        yield http


@pytest.fixture(autouse=True)
def no_server_errors(caplog):
    """A crash after a response has begun shows nowhere but in the log."""
    yield
    errors = [
        caplog.handler.format(record)
        for record in caplog.get_records("call")
        if record.levelno >= logging.ERROR and record.name.startswith(("uvicorn", "asyncio"))
    ]
    assert not errors
