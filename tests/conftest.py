import os

import pytest

from strands_belay.testing import Environment, Server

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
async def env():
    # Otherwise deleting a workflow, which stands in for the end of its retention, takes a minute.
    quick_deletes = [
        "--dynamic-config-value",
        "history.transferProcessorEnsureCloseBeforeDelete=false",
    ]
    async with Environment(Server(options=quick_deletes)) as environment:
        yield environment
