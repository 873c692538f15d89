import pytest

from strands_belay.live import redis_link
from tests.redis_server import PROGRAM, used_by_every_process


@pytest.fixture
async def redis(monkeypatch):
    if not PROGRAM:
        pytest.skip("Neither valkey-server nor redis-server is on the PATH.")
    async with used_by_every_process() as server:
        # A busy machine must not pass for a Redis that has failed.
        monkeypatch.setattr(redis_link, "TIMEOUT_SECONDS", 30)
        yield server
