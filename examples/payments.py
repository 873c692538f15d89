"""A payment service for `payment.py` to call. Start it with: python examples/payments.py 8090

Like real ones, it makes one charge for each idempotency key, and finds a charge by its key.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service(ThreadingHTTPServer):
    def __init__(self, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", port), handler)
        self.charges: dict[str, dict[str, object]] = {}


class Charges(BaseHTTPRequestHandler):
    server: Service

    def do_PUT(self) -> None:
        self.reply(self.charge(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

    def do_GET(self) -> None:
        self.reply(self.server.charges.get(self.path))

    def charge(self, order: dict[str, object]) -> dict[str, object]:
        return self.server.charges.setdefault(self.path, order | {"status": "paid"})

    def reply(self, charge: dict[str, object] | None) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(charge).encode())


if __name__ == "__main__":
    Service(int(sys.argv[1]), Charges).serve_forever()
