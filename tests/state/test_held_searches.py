"""A search for the holders of an object harms no other code, and is not misled by another."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from strands_belay.engine.state.held.heap import Heap, OwnDict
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


@pytest.mark.parametrize("count", [1, 50])
def test_a_search_finds_finished_tuples_and_spares_one_that_is_being_filled(count):
    leaves, heap, found = [[number] for number in range(count)], Heap(), []
    holder = [((leaves[0],),), (leaves[0], 1)]

    def items():
        yield leaves[0]
        found.extend(heap.referrers(OwnDict({id(it): it for it in leaves})))
        yield from range(20)

    # CPython raises SystemError here if anything refers to the tuple when it has to grow.
    assert tuple(items()) == ([0], *range(20))
    assert {id(it) for it in found if type(it) is tuple} == {id(holder[0][0]), id(holder[1])}
    assert any(it is leaves for it in found)


def test_a_search_does_not_keep_a_generator_from_closing():
    leaves, heap, closed = [[number] for number in range(50)], Heap(), []

    def holding():
        try:
            yield
        finally:
            closed.append(True)

    next(generator := holding())
    heap.referrers(OwnDict({id(it): it for it in leaves}))
    del generator
    assert closed


if __name__ == "__main__":
    with ThreadPoolExecutor(3) as pool:
        print(sum(pool.map(count_those_taken_as_shared, range(60))))
