"""Each guarantee names a test, and CI cannot pass without that test."""

import os
import sys

import pytest

from tests.guarantees import cited
from tests.processes import ROOT, Process

CONFTEST = """
from tests import guarantees

guarantees.cited = lambda: ["test_promise.py::test_kept"]

def pytest_configure(config):
    config.pluginmanager.register(guarantees.Required({which!r}))
"""
KEPT = "def test_kept(): pass"
OTHER_SKIPS = f"{KEPT}\ndef test_other(): pytest.skip('No nginx.')"


def test_every_guarantee_names_a_test_that_exists():
    assert len(cited()) > 30
    for node in cited():
        file, start = node.split("::")
        assert f"def {start}" in (ROOT / file).read_text()


@pytest.mark.parametrize(
    ("which", "source", "complaint"),
    [
        ("all", KEPT, None),
        ("all", "def test_renamed(): pass", "test_kept is cited as a guarantee, and did not run"),
        ("all", OTHER_SKIPS, "test_other skipped"),
        ("cited", OTHER_SKIPS, None),
        ("cited", "def test_kept(): pytest.skip('No chromium.')", "test_kept skipped"),
        ("cited", "pytest.skip('No node.', allow_module_level=True)", "test_promise.py skipped"),
    ],
    ids=["complete", "absent", "any_skip", "uncited_skip", "cited_skip", "skipped_file"],
)
async def test_a_session_that_leaves_a_required_test_out_fails(tmp_path, which, source, complaint):
    (tmp_path / "conftest.py").write_text(CONFTEST.format(which=which))
    (tmp_path / "test_promise.py").write_text(f"import pytest\n{source}")
    (tmp_path / "test_unrelated.py").write_text("def test_passes(): pass")
    variables = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    session = await Process.start(sys.executable, "-m", "pytest", cwd=tmp_path, env=variables)
    await session.ended()
    assert session.code == (1 if complaint else 0), session
    assert complaint in session.log if complaint else "UNTESTED" not in session.log
