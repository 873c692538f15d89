"""`examples/researcher.py`, with OpenAI's real client and a stand-in for its server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.processes import ROOT

CALL = {"name": "read_note", "arguments": '{"name": "database"}'}


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        last = request["messages"][-1]
        if last["role"] == "tool":
            delta, reason = {"content": f"{request['model']} read {last['content']}"}, "stop"
        else:
            call = {"index": 0, "id": "c1", "type": "function", "function": CALL}
            delta, reason = {"tool_calls": [call]}, "tool_calls"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


async def test_the_example_runs_on_the_provider_that_its_settings_name(sh):
    with ThreadingHTTPServer(("127.0.0.1", 0), Completions) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = await sh(
            *("run", ROOT / "examples/researcher.py", "researcher", "Why?"),
            MODEL_PROVIDER="openai",
            MODEL_ID="small",
            OPENAI_API_KEY="unused",
            OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1",
        )
        server.shutdown()
    assert done.code == 0, done
    assert done.out.startswith("small read ")
    assert "max_connections is 500" in done.out
