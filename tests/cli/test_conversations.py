"""`belay conversation`, `--owner`, `--replace`, and JWTs in `belay serve`."""

import json
import signal

import httpx

from strands_belay.devserver.process import free_port
from tests.cli.app import HOSTILE
from tests.conversations.support import exchange, listed
from tests.gateway.test_jwts import SECRET, bearer, token
from tests.support import unique


async def test_an_owner_imports_edits_reads_and_deletes_a_conversation(served, tmp_path):
    owner, past = {"BELAY_OWNER": unique()}, exchange("é", HOSTILE)
    saved_on_windows = json.dumps(past, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (file := tmp_path / "past.json").write_bytes(saved_on_windows.encode("utf-8-sig"))
    assert (await served("conversation", "import", "c", file, **owner)).code == 0
    belay = served.belay.as_owner(owner["BELAY_OWNER"])
    assert await belay.conversation("c").messages() == past
    first = await belay.start("echo", "b", conversation="c")
    edit = ("start", "echo", "x", "--conversation", "c", "--replace", first.id, "--watch")
    assert (await served(*edit, **owner)).out.strip() == "Heard: é | x"

    turns = (await served("conversation", "turns", "c", **owner)).out
    assert turns.startswith("imported-1 completed\n") and "Heard: é | x" in turns
    assert "\x1b" not in turns and first.id not in turns
    await listed(belay, 1, agent="echo")
    heading, row = (await served("conversation", "list", **owner)).out.splitlines()
    assert (heading.split()[0], row.split()[:3]) == ("NAME", ["c", "echo", "open"])
    assert (await served("conversation", "delete", "c", **owner)).code == 0
    (await served("conversation", "delete", "c", **owner)).assert_one_line(2, "deleted already")


async def test_a_bad_import_is_refused_before_any_connection(bare):
    bad = json.dumps([*exchange("a", "A"), {"role": "tool"}]).encode()
    (await bare("conversation", "import", "c", "-", stdin=bad)).assert_one_line(2, "messages[2]")


async def test_a_close_can_stop_the_open_turn(served):
    run = await served.belay.start("echo", "hang", conversation=(name := unique()))
    assert (await served("conversation", "close", name, "--stop")).code == 0
    assert (await run.result()).status == "stopped"


async def test_serve_verifies_jwts_and_keeps_its_token_for_the_operator(served):
    secrets = {"BELAY_JWT_SECRET": SECRET, "BELAY_TOKEN": "t" * 32}
    refused = await served("serve", "--port", 0, "--log-level", "warning", **secrets)
    refused.assert_one_line(2, "--jwt-audience")
    options = ("--port", port := free_port(), "--jwt-audience", "belay")
    gateway = await served.start("serve", *options, "--jwt-owner-claim", "email", **secrets)
    await gateway.logged("Serving on")
    run = await served.belay.as_owner("ann@example.com").start("echo", "go")
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        for id, offered, status in [
            (run.id, token(email="ann@example.com"), 200),
            (run.id, token(email="bob@example.com"), 404),
            (run.id, token(), 401),
            (run.workflow_id, "t" * 32, 200),
        ]:
            assert (await http.get(f"/runs/{id}", headers=bearer(offered))).status_code == status
    assert (await gateway.ended(signal.SIGTERM)).code == 0
    assert SECRET not in gateway.log
