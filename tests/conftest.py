import fcntl
import os
from datetime import timedelta
from pathlib import Path

import pytest

from strands_belay import BelayPlugin
from strands_belay.testing import Environment, Server
from tests import production
from tests.guarantees import Required

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Temporal's server is written in Go. With these it spends less time on garbage and idle threads.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")
for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
    del os.environ[name]


def pytest_addoption(parser):
    parser.addoption(
        "--require",
        choices=["cited", "all"],
        help="Fail if a test that docs/guarantees.md cites is skipped. With `all`, also if one is "
        "not run, or if any other test is skipped.",
    )


def pytest_configure(config):
    # Under xdist, only the controlling process hears of every test.
    if config.option.require and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Required(config.option.require))


# With this, every pause in the test process is a move, so that staying alive hides no fault.
if os.environ.get("BELAY_TEST_KEEP_ALIVE") == "0":
    BelayPlugin.__init__.__kwdefaults__["keep_alive"] = timedelta(0)

production.imitate_if_asked()


def pytest_collection_modifyitems(items):
    """Tests that run `alone` go first, when they have no long test to wait for.

    The stories come next. They search the heap often, and in a process that has run a thousand
    tests those searches can stall a worker until its runs count as lost.
    """
    items.sort(key=lambda it: (not it.get_closest_marker("alone"), it.path.name != "test_moves.py"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Under xdist, a test that is marked `alone` waits until no other runs, and holds others back.

    This hook wraps that of pytest-timeout, so the wait is not counted against the test.
    """
    if not hasattr(item.config, "workerinput"):
        return (yield)
    shared = Path(item.config.option.basetemp).parent
    with (shared / "running.lock").open("a") as running:
        # Without this second lock, overlapping tests could keep an `alone` test waiting for ever.
        with (shared / "next.lock").open("a") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(
                running, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH
            )
        return (yield)


@pytest.fixture(scope="session")
async def env():
    # Each test has task queues of its own, and the server works to load every partition of each.
    cheap = [
        *("--dynamic-config-value", "matching.numTaskqueueReadPartitions=1"),
        *("--dynamic-config-value", "matching.numTaskqueueWritePartitions=1"),
        *("--sqlite-pragma", "synchronous=OFF"),
    ]
    options = production.server_options() or cheap
    async with Environment(Server(options=options)) as environment:
        yield environment
