"""The Compose file and the Kubernetes example, as far as a test with no containers can tell."""

import re
import urllib.request

import pytest
import yaml

from strands_belay.devserver.process import free_port
from tests.processes import ROOT

TEXT = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(TEXT)["services"]
STUCK_APP = """
import ctypes
from strands_belay import BelayPlugin

def stuck(prompt):
    ctypes.PyDLL(None).system(b"echo stuck now; exec sleep 60 >&- 2>&-")  # It keeps the GIL.

plugin = BelayPlugin(programs={"stuck": stuck})
"""


def test_no_variable_is_required_because_that_would_block_every_command():
    assert not re.findall(r"\$\{\w+:?\?", TEXT)


def test_the_gateway_gets_the_workers_app_and_keys_for_its_codec():
    worker, gateway = SERVICES["worker"], SERVICES["gateway"]
    assert gateway["environment"]["BELAY_APP"] == worker["command"][1]
    assert gateway["env_file"] == worker["env_file"]


async def test_the_gateway_refuses_to_start_with_the_default_token(sh):
    gateway = SERVICES["gateway"]
    token = re.fullmatch(r"\$\{BELAY_TOKEN:-(.*)\}", gateway["environment"]["BELAY_TOKEN"])[1]
    refused = await sh(*gateway["command"], "--port", free_port(), BELAY_TOKEN=token)
    assert (refused.code, "with no token" in refused.err) == (2, True)


async def test_the_kubernetes_examples_probe_fails_when_python_is_stuck_and_metrics_are_not(sh):
    deployment, _ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    (sh.folder / "app.py").write_text(STUCK_APP)
    words, ports = container["args"], {}
    for port in container["ports"]:
        ports[port["name"]] = free_port()
        words[words.index(f"0.0.0.0:{port['containerPort']}")] = f"127.0.0.1:{ports[port['name']]}"
    probe = container["livenessProbe"]["httpGet"]

    def status(port, path, seconds):
        with urllib.request.urlopen(f"http://127.0.0.1:{ports[port]}{path}", timeout=seconds) as it:
            return it.status

    worker = await sh.start(*words)
    await worker.logged("Working on the task queue")
    assert status(probe["port"], probe["path"], 30) == 200
    run = await sh.belay.start("stuck", "go")
    await worker.logged("stuck now")
    assert status("metrics", "/metrics", 30) == 200
    with pytest.raises(TimeoutError):
        status(probe["port"], probe["path"], 0.5)
    await sh.belay.client.get_workflow_handle(run.id).terminate()
