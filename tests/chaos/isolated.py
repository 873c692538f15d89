"""The harness's isolated tools. Each call imports this module afresh, so it imports little."""

import os
import time
from pathlib import Path

from strands import tool

from strands_belay import idempotency_key, report_progress
from tests.chaos.ledger import Ledger

HANGING = "hanging"


def _begin(name, call):
    ledger = Ledger(Path(os.environ["CHAOS_LEDGER"]))
    ledger.note_process(of=call.partition(".")[0])
    ledger.write("call", run=None, tool=name, call=call, key=idempotency_key())
    return ledger


@tool
def build(call: str) -> str:
    """It ends by itself."""
    ledger = _begin("build", call)
    time.sleep(0.3)
    ledger.write("return", call=call, heard=[])
    return call


@tool
def hang(call: str) -> str:
    """It outlasts the round, unless its process is killed."""
    _begin("hang", call)
    report_progress(HANGING)
    time.sleep(900)
    return call
