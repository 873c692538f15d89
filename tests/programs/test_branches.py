"""Fails when the app's own code can no longer be told from Python's and from libraries'."""

import asyncio
import inspect

import strands

from strands_belay.engine.runtime import branches


def test_only_the_apps_files_are_its_code():
    files = [__file__, asyncio.__file__, strands.__file__, branches.__file__]
    assert [branches.is_app_code(it) for it in files] == [True, False, False, False]


def test_a_branch_is_named_by_its_place_and_knows_the_line_that_started_it():
    root = branches.Branch()
    root.fork(is_thread=True)
    child, line = root.fork(is_thread=True).fork(is_thread=False), inspect.currentframe().f_lineno
    assert (child.name, child.line) == (".2.1", f"{__file__}:{line}")
