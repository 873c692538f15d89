"""A new client sends a run of the released version nothing that its worker would ignore."""

import lzma

import pytest

from strands_belay import Belay, UnavailableError
from strands_belay.client import sending
from strands_belay.devserver.process import HOST, free_port, start_server
from tests.histories.record import HERE


async def test_an_answer_or_a_steer_for_a_format_1_run_waits_for_a_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(sending, "_WORKER_SECONDS", 0.1)
    recording = (HERE / "format-1" / "temporal.db.xz").read_bytes()
    (tmp_path / "temporal.db").write_bytes(lzma.decompress(recording))
    server = await start_server(tmp_path, port := free_port())
    try:
        belay = await Belay.connect(f"{HOST}:{port}")
        run = belay.get("open-waiting")
        with pytest.raises(UnavailableError, match="older Belay"):
            await run.respond({"q1": "yes"})
        with pytest.raises(UnavailableError, match="older Belay"):
            await run.steer("Be brief.")
        history = await belay.client.get_workflow_handle(run.id).fetch_history()
    finally:
        server.kill()
        server.wait()
    signals = "workflow_execution_signaled_event_attributes"
    assert not any(event.HasField(signals) for event in history.events)
