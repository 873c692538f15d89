"""A name in a search or a traceback leads to one class."""

import re
from collections import Counter
from pathlib import Path

import strands_belay


def test_no_two_classes_share_a_name():
    sources = [it.read_text() for it in Path(strands_belay.__file__).parent.rglob("*.py")]
    names = Counter(re.findall(r"^class (\w+)", "\n".join(sources), re.MULTILINE))
    assert "Belay" in names
    assert [name for name, count in names.items() if count > 1] == []
