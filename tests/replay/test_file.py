"""The file is stored data, which people save and edit."""

import json
import re

import pytest

from strands_belay import InvalidRequestError
from strands_belay.contract.views.run_file import parse_run_file
from tests.replay.conftest import SAMPLE

TEXT = SAMPLE.read_text(encoding="utf-8")


def parsed(text, encoding="utf-8"):
    return parse_run_file(text.encode(encoding), "run.json")


def test_the_sample_is_read_whole():
    assert json.loads(parsed(TEXT).text()) == json.loads(TEXT)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_reads_the_same(encoding):
    assert parsed(TEXT.replace("\n", "\r\n"), encoding) == parsed(TEXT)


def test_a_file_that_is_cut_anywhere_gets_an_error_with_the_place():
    data = TEXT.rstrip().encode()
    for size in range(0, len(data), 7):
        with pytest.raises(InvalidRequestError, match=r"run\.json, line \d+.*: it is cut short"):
            parse_run_file(data[:size], "run.json")


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (
            '"version": 1,',
            '"version": 2, "new": 1,',
            "at version: it is 2, and this Belay reads up",
        ),
        ('"version": 1,', '"version": 1', "line 4, column 3: this is not JSON"),
        ('"version": 1,', '"version": 1, "version": 1,', "the key 'version' is twice"),
        ('"belay-run"', '"other"', "is not a run from `belay export`"),
        ('"reply"', '"repyl"', "at events[0].repyl: unknown field (did you mean 'reply'?)"),
        ('"kind": "tool"', '"kind": "tol"', "at events[1]: input tag 'tol'"),
        ('"name": "find_order",\n      "input"', '"input"', "at events[1].name: field required"),
        ('"role": "user"', '"role": "me"', "at events[0].messages[0]: must be a message"),
        ('"$result": "', '"$result": "x', "at events[2].messages[1]: no tool event before it"),
        ('"I will credit that."', "7", "at events[2].reply.content: a text block must hold a"),
        ('"für": "Zoë"', '"a": {"$base64": "?"}', "at events[1].result: has a $base64"),
    ],
)
def test_a_wrong_edit_gets_an_error_with_the_place(old, new, error):
    assert old in TEXT
    with pytest.raises(InvalidRequestError, match=re.escape(error)):
        parsed(TEXT.replace(old, new, 1))


def test_a_step_that_was_taken_out_is_noticed():
    run = json.loads(TEXT)
    del run["events"][0]
    with pytest.raises(InvalidRequestError, match=r"events\[1\]\.messages\[0\]: it refers to 2"):
        parsed(json.dumps(run))


def test_a_legacy_encoding_is_named():
    with pytest.raises(InvalidRequestError, match=r"line \d+: this is not UTF-8"):
        parsed(TEXT, "cp1252")
