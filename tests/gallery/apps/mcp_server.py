"""The server that `mcp_client.py` starts. It speaks the little of the protocol that that needs."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}

for line in sys.stdin:
    request = json.loads(line)
    match request.get("method"):
        case "initialize":
            result = {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "library", "version": "1"},
            }
        case "tools/list":
            result = {
                "tools": [{"name": "search", "description": "Search.", "inputSchema": SCHEMA}]
            }
        case "tools/call":
            query = request["params"]["arguments"]["query"]
            with open("effects.txt", "a") as file:
                file.write(f"search the library for {query}\n")
            result = {"content": [{"type": "text", "text": f"Two books about {query}."}]}
        case _:
            result = {}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
