"""A worker that has nothing but short runs still frees those that have ended."""

import gc
import subprocess
import sys

from strands_belay.engine.runtime.garbage import collect_young
from strands_belay.worker import calm_collector


class Run:
    """It is in a cycle, and is still in use when the next run collects the young garbage."""

    def __init__(self):
        self.itself, self.data = self, [[] for _ in range(2000)]


def test_old_garbage_is_collected_though_python_never_begins_a_collection():
    # The collector's settings are for a whole process.
    assert 0 < int(subprocess.check_output([sys.executable, "-m", __name__])) < 300


if __name__ == "__main__":
    calm_collector()
    most = 0
    for number in range(1000):
        run = Run()
        collect_young()
        if number % 100 == 99:
            most = max(most, sum(type(it) is Run for it in gc.get_objects()))
    print(most)
