"""A server that rejects the API key is not mistaken for one that cannot be reached."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import chain, repeat

import pytest
from temporalio.service import RPCStatusCode

from strands_belay import Belay, BelayError

HEADERS, SETTINGS = 1, 4
ACK, END_STREAM_AND_HEADERS = 1, 5
OLD_SERVER = RPCStatusCode.UNIMPLEMENTED
"""A client takes this answer to its first call for a connection that works."""


@asynccontextmanager
async def refusing(statuses):
    """Just enough HTTP/2 to answer each gRPC call with the next status. It gives its address."""

    def refusal():
        status = next(statuses)
        fields = {
            ":status": "200",
            "content-type": "application/grpc",
            "grpc-status": str(int(status)),
            "grpc-message": "unknown method GetSystemInfo" if status == OLD_SERVER else "No entry.",
        }
        return "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items()).encode()

    async def serve(reader, writer):
        def send(kind, flags, stream=bytes(4), body=b""):
            writer.write(len(body).to_bytes(3) + bytes([kind, flags]) + stream + body)

        with suppress(EOFError, OSError):
            await reader.readexactly(24)
            send(SETTINGS, 0)
            while head := await reader.readexactly(9):
                await reader.readexactly(int.from_bytes(head[:3]))
                if head[3] == SETTINGS and head[4] != ACK:
                    send(SETTINGS, ACK)
                elif head[3] == HEADERS:
                    send(HEADERS, END_STREAM_AND_HEADERS, head[5:], refusal())
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


@pytest.mark.parametrize("first", [[], [OLD_SERVER]], ids=["on connecting", "on a later call"])
@pytest.mark.parametrize("status", [RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED])
async def test_the_error_names_the_key_and_does_not_show_it(status, first):
    async with refusing(chain(first, repeat(status))) as address:
        with pytest.raises(BelayError, match=r"rejected .*TEMPORAL_API_KEY") as raised:
            belay = await Belay.connect(address, api_key="the-secret", tls=False)
            await belay.workers()
    assert "the-secret" not in str(raised.value)
