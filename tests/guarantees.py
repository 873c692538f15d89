"""The tests that docs/guarantees.md cites, and a pytest plugin that will not pass without them."""

import re
from pathlib import Path

import pytest

_PAGE = Path(__file__).parent.parent / "docs/guarantees.md"
# No guarantee rests on these tests, and their model comes from a hub that may refuse it.
_MAY_SKIP = "tests/providers/test_real_model.py::"


def cited():
    """The start of the node id of each test that the page names."""
    names = re.findall(r"`([\w/]+): (\w+)`", _PAGE.read_text())
    return [f"tests/{file}.py::test_{start}" for file, start in names]


class Required:
    """Fails a session that left tests out.

    With `cited`, no cited test may skip. With `all`, no other test may either, and each cited test
    must have run, so that a marker or a filter cannot drop one.
    """

    def __init__(self, which):
        self.everything = which == "all"
        self.ran, self.skipped = set(), {}

    def pytest_collectreport(self, report):
        if report.skipped:
            self.skipped[report.nodeid] = report.longreprtext

    def pytest_runtest_logreport(self, report):
        self.pytest_collectreport(report)
        self.ran.add(report.nodeid)

    def untested(self):
        starts = cited()

        def may_skip(node):
            # A file that skips as a whole has a node id with no test's name in it.
            if any(node.startswith(it) or it.startswith(f"{node}::") for it in starts):
                return False
            return not self.everything or node.startswith(_MAY_SKIP)

        lines = [
            f"{node} skipped: {why}" for node, why in self.skipped.items() if not may_skip(node)
        ]
        if self.everything:
            absent = [it for it in starts if not any(node.startswith(it) for node in self.ran)]
            lines += [f"{start} is cited as a guarantee, and did not run" for start in absent]
        return lines

    def pytest_sessionfinish(self, session):
        if session.exitstatus == pytest.ExitCode.OK and self.untested():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        for line in self.untested():
            terminalreporter.write_line(f"UNTESTED: {line}", red=True)
