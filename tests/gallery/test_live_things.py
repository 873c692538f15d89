"""A server's session, an interpreter and a folder last for as long as their worker is healthy."""

from datetime import timedelta

import pytest

from strands_belay import BelayPlugin
from tests.endings import in_plain_strands, result_of
from tests.gallery import live_app
from tests.processes import Fleet
from tests.support import result_texts, unique


async def results_of(env, factory, keep_alive):
    async with env.worker(BelayPlugin({"a": factory}, keep_alive=keep_alive)) as belay:
        run = await belay.start("a", "go")
        assert (await result_of(run)).status == "completed"
        return result_texts(await run.messages())


async def test_an_mcp_servers_state_lives_through_an_approval(env):
    kept = await results_of(env, live_app.shopper, timedelta(hours=1))
    assert kept == ["rope", "shipped", "rope nuts"]


async def test_a_python_interpreter_lives_through_an_approval(env):
    with live_app.analyst() as plain:
        await in_plain_strands(plain)
    kept = await results_of(env, live_app.analyst, timedelta(hours=1))
    assert kept == result_texts(plain.messages) == ["4", "shipped", "9"]
    # A move starts another interpreter, which shows that the approval was a real pause.
    assert (await results_of(env, live_app.analyst, timedelta(0)))[-1].startswith("Traceback")


@pytest.mark.slow
async def test_a_coding_agent_keeps_its_folder_on_one_of_two_workers(env, tmp_path):
    names = [unique() for _ in range(6)]
    async with Fleet(env, "tests.gallery.live_app") as fleet:
        for disk in ("one", "two"):
            await fleet.start(DISK=str(tmp_path / disk))
        for name in names:
            for prompt in ("Begin.", "Go on."):
                run = await fleet.belay.start("coder", prompt, conversation=name)
                assert (await result_of(run)).status == "completed"
            listings = ["a.py", "shipped", "a.py b.py", "a.py b.py c.py"]
            assert result_texts(await run.messages()) == listings
    assert sorted(it.name for it in tmp_path.glob("*/*")) == sorted(names)
