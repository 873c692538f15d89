"""Pauses, forks and many runs at once, from the command line and over HTTP."""

import json

from strands_belay import AgentSpec, BelayPlugin
from strands_belay.testing import ToolUse
from tests.cli.conftest import sh  # noqa: F401
from tests.gateway.support import serving
from tests.pauses.support import DAY, LOCATE, PRICES, calling, nap, paused
from tests.pipelines.budgeted import Fan
from tests.support import Counted, scripted


def plugin():
    steps = scripted(*[ToolUse("work")] * 3, "Done.", tools=[Counted().tool])
    agents = {
        "napper": lambda: calling("nap", tools=[nap]),
        "finder": AgentSpec(lambda: calling("locate"), answer_timeout=DAY),
        "steps": AgentSpec(steps, prices=PRICES),
        "worker": scripted("Part."),
    }
    return BelayPlugin(agents, pipelines=[Fan])


async def test_the_command_line_sets_a_budget_answers_and_forks(env, sh):  # noqa: F811
    async with env.worker(plugin(), task_queue=sh.belay.task_queue) as belay:
        await sh(
            "start",
            "steps",
            "go",
            "--id",
            id := belay.task_queue,
            "--max-cost",
            "0.3",
            "--on-limit",
            "ask",
        )
        await paused(run := belay.get(id))
        status = (await sh("status", id)).out
        assert ("$0.4000" in status, "It reached its limit of $0.3." in status) == (True, True)
        (await sh("respond", id, "q1", "yes")).assert_one_line(2, '{"cost": 0.3}')
        assert (await sh("respond", id, "q1", '{"cost": 5}')).code == 0
        await run.result()
        (await sh("resume", id, "--from-step", "9")).assert_one_line(2, "No step 9")
        fork = belay.get((await sh("resume", id, "--from-step", "3")).out.strip())
        assert (await fork.result()).steps == 1

        started = await sh("start", "finder", "go", "--client-tools", json.dumps([LOCATE]))
        await paused(run := belay.get(started.out.strip()))
        assert "Question q1 (locate, until 20" in (await sh("status", run.id)).out

        await (run := await belay.start("fan", "a b")).result()
        assert (await sh("result", run.id, "--children")).out.count("completed\n  Part.") == 2


async def test_the_command_line_previews_and_then_stops_and_resumes_many(env, sh):  # noqa: F811
    async with env.worker(plugin(), task_queue=sh.belay.task_queue) as belay:
        runs = [await belay.start("napper", "go") for _ in range(3)]
        for run in runs:
            await paused(run)
            await sh.listed(run.id, status="waiting")
        assert "a timer in nap, until 20" in (await sh("status", runs[0].id)).out
        preview = await sh("stop-all", "--agent", "napper", "--status", "waiting")
        assert all(run.id in preview.out for run in runs)
        assert "Nothing was changed. Add --yes to stop 3 runs." in preview.err
        assert (await runs[0].progress()).status == "waiting"

        terminal = sh.terminal("stop-all", "--reason", "incident")
        await terminal.asks("Stop 3 runs? [y/n]")
        terminal.type("y\r")
        assert (await terminal.ended(), "Done for 3 of 3 runs." in terminal.text) == (0, True)
        for run in runs:
            assert (await run.result()).stop.reason == "incident"
            await sh.listed(run.id, status="stopped")

        outcomes = (await sh("resume-all", "--since", "1h", "--yes", "--json")).json["outcomes"]
        assert {it["id"] for it in outcomes} == {run.id for run in runs}
        for outcome in outcomes:
            await paused(belay.get(outcome["resumed_as"]))
            await sh.listed(outcome["resumed_as"])
        assert (await sh("resume-all", "--yes")).err == "No run matches.\n"


async def test_over_http(env):
    async with env.worker(plugin()) as belay, serving(belay) as http:

        async def start(agent, prompt="go", **fields):
            response = await http.post("/runs", json={"agent": agent, "prompt": prompt, **fields})
            assert response.status_code == 202, response.text
            return response.json()["id"]

        async def state(id, wait=30):
            return (await http.get(f"/runs/{id}", params={"wait": wait})).json()

        id = await start("finder", client_tools=[LOCATE])
        [question] = (await state(id))["interrupts"]
        assert (question["kind"], question["expires_at"][:2]) == ("client_tool", "20")
        await http.post(f"/runs/{id}/respond", json={"answers": {"q1": "Oslo"}})
        assert (await state(id))["text"] == "Oslo"
        bad = {"agent": "finder", "prompt": "go", "client_tools": [LOCATE, LOCATE]}
        assert (await http.post("/runs", json=bad)).status_code == 422

        await paused(belay.get(id := await start("napper")))
        [timer] = (await state(id, wait=0.2))["pauses"]
        assert (timer["kind"], timer["name"]) == ("timer", "nap")

        ended = await state(id := await start("steps", limits={"cost": 0.5}))
        assert (ended["stop"]["cause"], ended["usage"]["cost"]) == ("budget", 0.6)
        fork = await http.post(f"/runs/{id}/resume", json={"from_step": 2})
        assert (await state(fork.json()["id"]))["steps"] == 2

        await state(id := await start("fan", "a b"))
        results = (await http.get(f"/runs/{id}/children")).json()["results"]
        assert [it["text"] for it in results] == ["Part."] * 2
