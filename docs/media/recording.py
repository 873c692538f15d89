"""Records `belay demo`, which really kills a worker and stops a run, as an animated SVG."""

import re
import subprocess
import sys
import textwrap
import time
from html import escape
from pathlib import Path

COLUMNS, LINE, HOLD_SECONDS = 100, 17, 8


def look_of(row: str) -> str:
    is_heading = re.match(r"\d\. ", row)
    return ' fill="#ffb86b" font-weight="bold"' if is_heading else ""


lines, began = [(0.0, "$ belay demo")], time.monotonic()
command = [sys.executable, "-u", "-m", "strands_belay", "demo"]
with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
    for line in demo.stdout:
        rows = textwrap.wrap(line, COLUMNS, subsequent_indent="   ") or [""]
        lines += [(time.monotonic() - began, row) for row in rows]
if demo.returncode:
    sys.exit("\n".join(row for _, row in lines))

length = lines[-1][0] + HOLD_SECONDS
# A viewer that plays no animation shows every line.
texts = [
    f'<text x="12" y="{LINE * (number + 1) + 4}" xml:space="preserve"{look_of(row)}>{escape(row)}'
    f'<animate attributeName="opacity" values="0;1" keyTimes="0;{seconds / length:.3f}" '
    f'calcMode="discrete" dur="{length:.1f}s" repeatCount="indefinite"/></text>'
    for number, (seconds, row) in enumerate(lines)
    if row
]
size = f"0 0 {COLUMNS * 8 + 10} {LINE * len(lines) + 16}"
Path(__file__).parent.parent.joinpath("demo.svg").write_text(
    f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" '
    'font-family="monospace" font-size="13" fill="#e6e9ee">\n'
    '<rect width="100%" height="100%" rx="8" fill="#15181d"/>\n' + "\n".join(texts) + "\n</svg>\n"
)
