"""Bad input gets one line, and a prompt file reads the same however it was saved."""

import sys

import pytest

from strands_belay.cli.dispatch import dispatch
from strands_belay.cli.runtime.prompts import read_prompt
from strands_belay.contract import sizes
from tests.cli.shell import APP

FILES = {
    "utf16.txt": "hello".encode("utf-16"),
    "latin.txt": "café".encode("latin-1"),
    "blank.txt": b"\xef\xbb\xbf \r\n",
    "huge.txt": b"x" * (sizes.MESSAGE + 1),
    "raising.py": b"import os\nos.environ['NO_SUCH_KEY']\n",
    "unparsable.py": b"def broken(:\n",
    "no_plugin.py": b"",
    "odd_options.py": b"client_options = {'codec': None}\n",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, data in FILES.items():
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("strat", "start"),
        ("status", "RUN"),
        ("start echo go --timeout -5", "--timeout must be a time above zero"),
        ("start echo go --timeout soon", "'soon'"),
        ("start echo go --timeout 99999999999999d", "--timeout"),
        ("start echo go --max-steps 0", "--max-steps must be at least 1"),
        ("start echo go --context {oops", "--context is not JSON"),
        ("start echo go --context NaN", "--context is not JSON"),
        ("start echo go --if-busy reject", "needs --conversation"),
        ("start echo go --file blank.txt", "not both"),
        ("start echo --file blank.txt", "The prompt is empty"),
        ("start echo --file missing.txt", "Cannot read missing.txt"),
        ("start echo --file .", "Is a directory"),
        ("start echo --file utf16.txt", "Save it as UTF-8"),
        ("start echo --file latin.txt", "Save it as UTF-8"),
        ("start echo --file huge.txt", "limit of 10 MiB"),
        ("list --status done", "completed"),
        ("list --limit 0", "--limit"),
        ("list --app odd_options.py", "'codec'"),
        ("serve --port 70000", "65535"),
        ("worker missing.py", "no file missing.py"),
        ("worker raising.py", "raising.py:2: KeyError: 'NO_SUCH_KEY'"),
        ("worker unparsable.py", "SyntaxError"),
        ("worker no_plugin.py", "Add `plugin = BelayPlugin"),
        ("worker no.such.module", "No module named"),
        ("run strands_belay.demo:nope researcher go", "no BelayPlugin named 'nope'"),
        ("run strands_belay.demo resercher go", "has: researcher"),
    ],
)
def test_bad_input_is_refused_in_one_line_before_any_server_is_needed(
    line, cause, files, bare, monkeypatch, capsys
):
    monkeypatch.chdir(files)
    monkeypatch.setattr("os.environ", bare.variables)
    monkeypatch.setattr("sys.path", list(sys.path))
    assert dispatch(line.split()) == 2
    [said] = capsys.readouterr().err.splitlines()
    assert cause in said
    assert not bare.data.exists()


async def test_an_empty_stdin_is_an_empty_prompt(bare):
    (await bare("run", APP, "echo")).assert_one_line(2, "The prompt is empty")


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_prompt_file_reads_the_same_however_it_was_saved(mark, newline, tmp_path):
    prompt = "  Résumé:\n\n数据 שלום 🙂"
    (file := tmp_path / "prompt.txt").write_bytes(
        f"{mark}{prompt}\n".replace("\n", newline).encode()
    )
    assert read_prompt(None, file) == prompt
