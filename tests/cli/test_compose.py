"""The Compose file, as far as it can be checked with no container engine."""

import re

import yaml

from strands_belay.devserver.process import free_port
from tests.processes import ROOT

TEXT = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(TEXT)["services"]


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
