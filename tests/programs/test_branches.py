import inspect

from strands_belay.engine.runtime.branches import Branch, BranchKind


def test_a_branch_is_named_by_its_place_and_knows_the_line_that_started_it():
    root = Branch()
    root.fork(BranchKind.JOB)
    root.fork(BranchKind.THREAD, "a library's#")
    job = root.fork(BranchKind.JOB)
    child, line = job.fork(BranchKind.TASK), inspect.currentframe().f_lineno
    assert (child.name, child.line) == (".2.1", f"{__file__}:{line}")
