"""A replay gives up on an event after a quiet spell, and a stall of its process is not one."""

import asyncio
import time
from types import SimpleNamespace

from strands_belay.replay import recording


async def test_a_stall_does_not_use_up_a_replays_patience(monkeypatch):
    monkeypatch.setattr(recording, "_PATIENCE_SECONDS", 0.1)
    idle, looks = SimpleNamespace(_progress_at=0), iter([False, False, False, True])
    asyncio.get_running_loop().call_soon(time.sleep, 0.2)
    assert await recording.Recording.until(idle, lambda: next(looks))
    assert not await recording.Recording.until(idle, lambda: False)
