"""Workers, the gateway, the doctor and connection settings."""

import json
import signal
import socket
import urllib.error
import urllib.request

import pytest

from strands_belay import Belay
from strands_belay.devserver.process import free_port
from strands_belay.testing import Environment
from tests.cli.shell import APP
from tests.support import eventually, next_event

CODEC = """
import dataclasses, zlib
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

class Zip(PayloadCodec):
    async def encode(self, payloads):
        packed = (zlib.compress(it.SerializeToString()) for it in payloads)
        return [Payload(metadata={"encoding": b"binary/zip"}, data=data) for data in packed]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(it.data)) for it in payloads]

client_options = {"data_converter": dataclasses.replace(DataConverter.default, payload_codec=Zip())}
"""
ZIPPED_APP = """
from strands_belay.demo import plugin
from zipping import client_options
"""


def get(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as reply:
        return reply.read().decode()


async def test_a_worker_has_metrics_and_json_logs_and_drains_on_sigterm(sh, latch):
    port = free_port()
    worker = await sh.start("worker", APP, "--metrics", port, "--json")
    await (await sh.belay.start("echo", "go")).result()
    await eventually(lambda: "belay_runs" in get(f"http://127.0.0.1:{port}/metrics"))

    run = await sh.belay.start("holder", "a secret", context=latch.path)
    await next_event(run, "tool_progress")
    worker.process.terminate()
    await worker.logged("Draining")
    latch.open()
    assert (await worker.ended()).code == 0
    assert (await run.progress()).stop is None
    records = [json.loads(line) for line in worker.err.splitlines()]
    assert [record["run"] for record in records if record["logger"] == "app"] == [run.id]
    assert "a secret" not in worker.err


async def test_a_tools_log_line_has_the_run_id_and_cannot_forge_another(served, latch):
    latch.open()
    run = await served.belay.start("holder", "go", context=latch.path)
    await served.worker.logged(f"WARNING app run={run.id}: tallied\n    forged line \\x1b]0;")


async def test_serve_takes_its_token_from_the_environment(served):
    gateway = await served.start("serve", "--port", port := free_port(), BELAY_TOKEN="t" * 32)
    await gateway.logged("Serving on")
    url = f"http://127.0.0.1:{port}/agents"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        get(url)
    assert "holder" in get(url, Authorization=f"Bearer {'t' * 32}")
    assert (await gateway.ended(signal.SIGTERM)).code == 0


async def test_dev_ends_if_its_port_is_taken(sh):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        dev = await sh("dev", APP, "--port", taken.getsockname()[1], "--log-level", "warning")
    dev.assert_one_line(2, "Choose another host or port")


async def test_doctor_passes_a_served_app_and_names_what_the_workers_lack(served):
    well = await served("doctor", "--json")
    assert (well.code, {finding["verdict"] for finding in well.json}) == (0, {"ok", "skip"})
    ill = await served("doctor", "strands_belay.demo")
    assert (ill.code, "That worker lacks: researcher" in ill.out) == (1, True)


async def test_doctor_reports_every_fault(bare):
    ill = await bare("doctor", "missing.py", "--json")
    faults = [(finding["check"], finding["verdict"]) for finding in ill.json]
    assert (ill.code, faults) == (1, [("app", "fix"), ("server", "fix")])


async def test_client_commands_take_a_codec_from_a_module(sh):
    (sh.folder / "zipping.py").write_text(CODEC)
    (sh.folder / "zipped.py").write_text(ZIPPED_APP)
    done = await sh("run", "zipped.py", "researcher", "go", "--json", "--max-steps", "1")
    id = done.json["id"]
    assert (await sh("result", id, "--json", BELAY_APP="zipping.py")).json == done.json
    (await sh("status", id)).assert_one_line(2, "codec", "--app")


async def test_a_profile_names_the_server_and_the_namespace(env, bare):
    (bare.folder / "temporal.toml").write_text(
        f'[profile.here]\naddress = "{env.server.address}"\n'
        f'[profile.lost]\naddress = "{env.server.address}"\nnamespace = "lost"\n'
    )
    listing = await bare("list", "--json", "--task-queue", "unused", "--profile", "here")
    assert (listing.code, listing.json) == (0, [])
    (await bare("list", TEMPORAL_PROFILE="lost")).assert_one_line(6, "lost")
    (await bare("list", "--profile", "typo")).assert_one_line(2, "typo")


async def test_an_address_that_does_not_answer_is_named(bare):
    address = f"127.0.0.1:{free_port()}"
    (await bare("list", "--address", address)).assert_one_line(6, address)


@pytest.mark.slow
async def test_a_watcher_says_once_that_the_server_is_away_and_then_carries_on(bare):
    async with Environment() as own:
        run = await Belay(own.client).start("echo", "go")
        watching = await bare.start("watch", run.id, "--json", "--address", own.server.address)
        await watching.logged('"started"')
        await own.server.kill()
        await watching.logged("Still trying")
        await own.server.start()
        await own.client.get_workflow_handle(run.id).terminate()
        await watching.ended()
    assert (watching.code, watching.err.count("Still trying")) == (3, 1)
    assert "gRPC" not in watching.out + watching.err
