"""From an order number to a replay, and `--worker` beside a production worker."""

import json
from datetime import timedelta

import pytest

from strands_belay import BelayPlugin
from strands_belay.testing import ToolUse
from tests.cli.app import echo, pay
from tests.cli.shell import APP
from tests.cli.test_exec import Script
from tests.replay import app
from tests.replay.conftest import SAMPLE
from tests.support import next_event, scripted


async def test_a_run_is_found_by_its_label_read_and_exported(sh, env):
    async with env.worker(app.plugin, task_queue=sh.belay.task_queue):
        await sh("start", "support", "Refund \x9b 大.", "--id", "a/1", "--label", "order=1=2")
        await next_event(run := sh.belay.get("a/1"), "waiting")
        await run.respond({"q1": "yes"})
        await run.result()
        await sh.belay.start("support", "Another.", id="order-7", labels={"order": "7"})
    await sh.listed("a/1", status="completed")
    await sh.listed("order-7")
    heading, row = (await sh("list", "--label", "order=1=2", "--after", "1h")).out.splitlines()
    assert heading.split()[-2:] == ["VERSION", "LABELS"]
    assert (row.split()[0], row.split()[-2:]) == ("a/1", ["1.4.0", "order=1=2"])
    assert (await sh("list", "--before", "2020-01-01", "--json")).json == []
    told = (await sh("messages", "a/1", "--step", "2")).out
    assert "system:\n  You handle refunds.\n  Be generous.\ntools:\n  find_order: Look" in told
    assert '"paid": 40' in told and "I will credit" not in told
    printed = await sh("export", "a/1")
    assert printed.json["prompt"] == "Refund \x9b 大." and "\x9b" not in printed.out
    await sh("export", "--to", "runs", "--label", "order=1=2")
    [file] = (sh.folder / "runs").iterdir()
    assert (file.name, file.read_text(encoding="utf-8")) == ("a%2F1.json", printed.out)


async def test_a_replay_shows_a_diff_and_its_exit_code_says_so(sh):
    del sh.variables["TEMPORAL_ADDRESS"]
    same = await sh("replay", str(SAMPLE), "tests.replay.app")
    assert (same.code, same.out) == (0, "No difference in 3 recorded steps. No tool was run.\n")
    mended = await sh("replay", str(SAMPLE), "tests.replay.app:mended")
    assert mended.code == 1 and mended.out.startswith("Step 1: The system prompt differs.\n")
    assert "  -Be generous.\n  +Never credit more than was paid.\n" in mended.out
    live = await sh(
        "replay", str(SAMPLE), "tests.replay.app:mended", "--live", "--from-step=3", "--json"
    )
    assert (live.code, live.json["steps"], len(live.json["live_steps"])) == (1, 2, 1)
    assert live.json["differences"][0]["diff"].endswith("+Never credit more than was paid.")


async def test_a_folder_gets_a_summary_and_one_bad_file_stops_no_other(sh):
    (folder := sh.folder / "runs").mkdir()
    text = SAMPLE.read_text(encoding="utf-8")
    hostile = text.replace("Be generous.", json.dumps("\x1b[2J[bold]")[1:-1])
    for name, content in {"a": hostile, "b": hostile, "cut": text[:300], "same": text}.items():
        (folder / f"{name}.json").write_text(content, encoding="utf-8")
    done = await sh("replay", "runs", "tests.replay.app")
    assert done.code == 2 and "runs/cut.json, line" in done.err
    assert done.out.startswith("The system prompt differs. In 2 runs: runs/a.json, runs/b.json\n")
    assert "  -\\x1b[2J[bold]\n" in done.out
    assert done.out.endswith("4 runs: 1 the same, 2 different, 1 not replayed.\n")


@pytest.mark.parametrize("flags", [[], ["--ask"]])
async def test_a_script_is_replayed_and_runs_no_tool(sh, flags):
    body = (
        "agent = payer(interventions=[HumanInTheLoop()], system_prompt='Be kind.')\n"
        "for it in agent(f'Pay {sys.argv[2]}.').interrupts or ():\n"
        "    agent([{'interruptResponse': {'interruptId': it.id, 'response': input('Pay? ')}}])\n"
    )
    script, arguments = Script(sh, body, flags=flags), ("--to", "Ann")
    await sh(*script.words, *arguments, stdin=b"yes\n")
    if flags:
        await sh("exec", "--answer", "q1=yes", *script.words[1:], *arguments)
    (sh.folder / "run.json").write_text((await sh("export", script.id)).out)
    words = ("replay", "run.json", "script.py", "--")
    same = await sh(*words, *arguments, stdin=b"yes\n")
    assert same.code == 0, same
    assert same.out == "No difference in 2 recorded steps. No tool was run.\n"
    (await sh(*words, "--to", "Bob")).assert_one_line(2, "ran with other arguments")
    script.file.write_text(script.file.read_text().replace("Be kind.", "Be firm."))
    mended = await sh(*words, *arguments, stdin=b"yes\n")
    assert mended.code == 1 and "  -Be kind.\n  +Be firm.\n" in mended.out
    assert script.payments == 1


async def test_a_script_is_not_imported_for_a_folder_that_has_other_runs_too(sh):
    (folder := sh.folder / "runs").mkdir()
    (folder / "other.json").write_bytes(SAMPLE.read_bytes())
    run = json.loads(SAMPLE.read_bytes())
    run["run"] |= {"agent": "script", "context": {"script": "job.py", "arguments": []}}
    (folder / "run.json").write_text(json.dumps(run))
    (sh.folder / "job.py").write_text("open('ran', 'w')")
    (await sh("replay", "runs", "job.py")).assert_one_line(2, "in a folder of their own")
    assert not (sh.folder / "ran").exists()


async def test_a_fork_with_worker_runs_only_here_and_production_keeps_its_runs(sh, env):
    production = scripted("From production.")
    async with env.worker({"echo": production}, task_queue=sh.belay.task_queue):
        await (first := await sh.belay.start("echo", "hang")).result()
        laptop = await sh.start(
            "resume", first.id, "--from-step", "0", "--id", "pinned", "--worker", APP
        )
        await laptop.logged("Run pinned.")
        await next_event(fork := sh.belay.get("pinned"), "text")
        others = [await sh.belay.start("echo", "hi") for _ in range(8)]
        assert {(await it.result()).text for it in others} == {"From production."}
        await fork.stop()
        assert (await laptop.ended()).out.strip() == "Heard: hang"
    assert production.model.calls == 9


async def test_a_fork_whose_command_was_killed_waits_for_that_command(sh, env, latch):
    production = scripted("From production.")
    plugin = BelayPlugin({"holder": production}, heartbeat_timeout=timedelta(seconds=4))
    async with env.worker(plugin, task_queue=sh.belay.task_queue):
        await (first := await sh.belay.start("holder", "go", context=latch.path)).result()
        laptop = await sh.start(
            "resume", first.id, "--from-step", "0", "--id", "orphan", "--worker", APP
        )
        await laptop.logged("Run orphan.")
        await next_event(fork := sh.belay.get("orphan"), "tool_progress")
        await laptop.kill()
        await next_event(fork, "retrying")
        again = await sh("resume", "orphan", "--worker", APP, "--json")
    assert (again.json["id"], again.json["text"], production.model.calls) == (
        "orphan",
        "Done: go",
        1,
    )


async def test_with_no_other_worker_it_still_takes_only_its_own_run(sh, env):
    async with env.worker({"echo": echo}, task_queue=sh.belay.task_queue):
        await (first := await sh.belay.start("echo", "one")).result()
    other = await sh.belay.start("echo", "another's")
    assert (await sh("resume", first.id, "two", "--worker", APP)).out == "Heard: one | two\n"
    assert (await other.progress()).status == "queued"
    async with env.worker({"echo": echo}, task_queue=sh.belay.task_queue):
        assert (await other.result()).text == "Heard: another's"


async def test_an_answer_with_worker_moves_a_production_run_here(sh, env):
    production = scripted(ToolUse("pay", amount=5), "From production.", tools=[pay])
    async with env.worker({"payer": production}, task_queue=sh.belay.task_queue):
        await next_event(run := await sh.belay.start("payer", "go"), "waiting")
        assert (await sh("respond", run.id, "q1", "yes", "--worker", APP)).out == "Got 'yes'\n"
    assert production.model.calls == 1
