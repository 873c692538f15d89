"""Fails when Python changes the parts of `Pool` that `internals/process_pools.py` uses."""

import multiprocessing
import time
import weakref
from concurrent.futures import CancelledError

import pytest

from strands_belay.engine.internals import process_pools


def test_closing_a_pool_fails_each_kind_of_job_and_ends_its_processes():
    before = set(multiprocessing.active_children())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        waits = [
            pool.apply_async(time.sleep, [600]).get,
            pool.map_async(time.sleep, [600] * 3).get,
            pool.imap(time.sleep, [600] * 3).next,
            pool.imap_unordered(time.sleep, [600] * 3).next,
        ]
        process_pools.close(weakref.ref(pool))
        for wait in waits:
            with pytest.raises(CancelledError):
                wait(timeout=0)
        assert set(multiprocessing.active_children()) <= before
