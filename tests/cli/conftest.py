import pytest

from strands_belay import Belay
from tests.cli.shell import APP, Shell
from tests.support import unique


def shell_on(env, folder):
    queue = unique("queue")
    belay = Belay(env.client, task_queue=queue)
    return Shell(folder, belay, TEMPORAL_ADDRESS=env.server.address, BELAY_TASK_QUEUE=queue)


@pytest.fixture
async def bare(tmp_path):
    """No Temporal settings at all."""
    async with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture
async def sh(env, tmp_path):
    """The test server, and a task queue with no worker."""
    async with shell_on(env, tmp_path) as shell:
        yield shell


@pytest.fixture(scope="session")
async def served(env, tmp_path_factory):
    """The test server, and a task queue with `belay worker` on it."""
    async with shell_on(env, tmp_path_factory.mktemp("served")) as shell:
        shell.worker = await shell.start("worker", APP)
        await shell.worker.logged("Working on the task queue")
        yield shell


@pytest.fixture
def latch(tmp_path):
    """The file whose creation lets the app's `hold` tool return."""
    return Latch(tmp_path / "latch")


class Latch:
    def __init__(self, path):
        self.path = str(path)
        self.flag = ("--context", f'"{path}"')
        self.open = path.touch
        self.tally = path.with_suffix(".tally").read_text
