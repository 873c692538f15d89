"""Fails when botocore stops using the connection classes that Belay wraps."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError
from botocore.httpsession import URLLib3Session
from urllib3.exceptions import HTTPError

from strands_belay.engine.internals.botocore_sockets import Sockets, current_sockets

HEADERS = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n"


@asynccontextmanager
async def stalling_server(scheme, tmp_path, sends):
    """Gives a function that reads a reply through botocore, and a queue of the requests."""
    requests, writers, context = asyncio.Queue(), [], None
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    if scheme == "https":
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)

    async def serve(reader, writer):
        writers.append(writer)
        request = await reader.readuntil(b"\r\n\r\n")
        writer.write(sends)
        requests.put_nowait(request)

    def read(sockets, on_headers=lambda: None):
        current_sockets.set(sockets)
        request = AWSRequest("GET", f"{scheme}://127.0.0.1:{port}", stream_output=True)
        response = URLLib3Session(verify=str(trusted), timeout=50).send(request.prepare())
        on_headers()
        return response.raw.read()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as server:
        port = server.sockets[0].getsockname()[1]
        try:
            yield read, requests
        finally:
            for writer in writers:
                writer.transport.abort()


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("sends", [b"", HEADERS], ids=["before_headers", "in_the_body"])
async def test_closing_wakes_a_thread_that_waits_for_a_reply(scheme, sends, tmp_path):
    sockets, has_headers, loop = Sockets(), asyncio.Event(), asyncio.get_running_loop()
    async with stalling_server(scheme, tmp_path, sends) as (read, requests):
        reading = asyncio.ensure_future(
            asyncio.to_thread(read, sockets, lambda: loop.call_soon_threadsafe(has_headers.set))
        )
        await (has_headers.wait() if sends else requests.get())
        sockets.close()
        assert (await asyncio.wait([reading], timeout=20))[0]
    assert reading.cancelled() or isinstance(reading.exception(), BotoCoreError | HTTPError)


async def test_a_closed_call_sends_no_further_request(tmp_path):
    (sockets := Sockets()).close()
    async with stalling_server("http", tmp_path, b"") as (read, requests):
        with pytest.raises(asyncio.CancelledError):
            await asyncio.to_thread(read, sockets)
    assert requests.empty()
