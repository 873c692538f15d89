"""Threads that look for the holders of an object must not find each other's lists."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from strands_belay.engine.state.held.ownership import Boundary, Survey, may_hold_data


def count_those_taken_as_shared(_):
    # The second list makes each leaf a suspect, and there are too many to ask about singly.
    leaves = [[number] for number in range(50)]
    root = list(leaves)
    for _ in range(7):
        root = [root]
    survey = Survey([root], may_hold_data)
    assert len(survey.suspects) >= len(leaves)
    return len(Boundary(None, lambda _: False).shared(survey, leaves))


def test_searches_in_several_threads_take_nothing_of_a_runs_own_as_shared():
    # A search reads the whole heap, which is far smaller in a new process.
    assert subprocess.check_output([sys.executable, "-m", __name__], text=True) == "0\n"


if __name__ == "__main__":
    with ThreadPoolExecutor(3) as pool:
        print(sum(pool.map(count_those_taken_as_shared, range(60))))
