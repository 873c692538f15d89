import os

import pytest

from strands_belay.testing import Environment

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
async def env():
    async with Environment() as environment:
        yield environment
