"""Binding, shutting down, and several gateways as real processes."""

import asyncio
import signal
import socket
import sys
from contextlib import AsyncExitStack

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from strands_belay import BelayError
from strands_belay.contract.sizes import MIB
from strands_belay.devserver.process import free_port
from strands_belay.gateway import serve
from strands_belay.testing import ToolUse
from tests.gateway.agents import gates
from tests.gateway.support import (
    assert_refused,
    chatting,
    client,
    serving,
    settled,
    start,
    up_to,
    watched,
    watching,
)
from tests.processes import Process
from tests.support import Counted, blocks, scripted, unique

_PROGRAM = """
import asyncio, logging, sys
from strands_belay import Belay
from strands_belay.gateway import serve

async def main():
    belay = await Belay.connect(sys.argv[1], task_queue=sys.argv[2])
    await serve(belay, port=int(sys.argv[3]), until=asyncio.Event())

logging.basicConfig(level=logging.INFO)
asyncio.run(main())
"""


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
async def test_an_open_address_is_refused_without_a_token(belay, host):
    with pytest.raises(BelayError, match="no token"):
        await serve(belay, host=host, port=free_port(), until=asyncio.Event())


@pytest.mark.parametrize("options", [{"token": "secret"}, {"allow_unauthenticated": True}])
async def test_an_open_address_is_served_with_a_token_or_an_opt_out(belay, options):
    async with serving(belay, host="0.0.0.0", **options) as http:
        assert (await http.get("/healthz")).status_code == 200


async def test_a_port_that_is_taken_or_impossible_is_named(belay, http):
    port = http.base_url.port
    with pytest.raises(BelayError, match=f"127.0.0.1:{port}: Address already in use"):
        await serve(belay, port=port, until=asyncio.Event())
    with pytest.raises(BelayError, match="70000"):
        await serve(belay, port=70000, until=asyncio.Event())


async def test_shutdown_ends_open_streams_frees_the_port_and_stops_no_run(belay):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    gate = unique()
    async with serving(belay) as http, chatting(http) as chat:
        assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
        id = (await chat.ask("start", agent="held", message=gate, on_disconnect="stop"))["run"]
        polling = asyncio.create_task(http.get(f"/runs/{id}?wait=300"))
        async with watching(http, id, on_disconnect="stop") as events:
            await up_to(events, "text")
            http.until.set()
            await http.serving
            assert "finished" not in [event["type"] async for event in events]
        assert_refused(await polling, 503, "shutting down")
        with pytest.raises(ConnectionClosed, match="1012"):
            await chat.turn()
    gates[gate].open()
    async with serving(belay, port=http.base_url.port) as again:
        assert (await settled(again, id))["status"] == "completed"


async def test_a_client_that_stopped_reading_holds_up_neither_others_nor_shutdown(env):
    # More than the kernel's buffers take.
    factory = scripted(["x" * 3 * MIB, ToolUse("work")], "y" * 3 * MIB, tools=[Counted().tool])
    async with env.worker({"a": factory}) as belay, serving(belay) as http:
        id = await start(http, "a")
        with socket.socket() as stalled:
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            stalled.connect(("127.0.0.1", http.base_url.port))
            stalled.sendall(f"GET /runs/{id}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert (await watched(http, id))[-1]["result"]["text"] == "y" * 3 * MIB
            http.until.set()
            async with asyncio.timeout(30):
                await http.serving


async def test_alternating_between_two_gateways_and_restarting_one_loses_nothing(env, belay):
    ports, conversation, gate = [free_port(), free_port()], unique(), unique()
    async with AsyncExitStack() as stack:

        async def launch(port):
            arguments = ("-c", _PROGRAM, env.server.address, belay.task_queue, str(port))
            gateway = await Process.start(sys.executable, *arguments)
            stack.push_async_callback(gateway.kill)
            await gateway.logged("Serving on")
            return gateway

        doomed, _ = await asyncio.gather(*map(launch, ports))
        one, two = [await stack.enter_async_context(client(port)) for port in ports]
        gates["first"].open(), gates["third"].open()
        await settled(one, await start(two, "held", "first", conversation=conversation))

        body = {"agent": "held", "prompt": gate, "conversation": conversation}
        key = {"Idempotency-Key": unique()}
        id = (await one.post("/runs", json=body, headers=key)).json()["id"]
        async with watching(one, id) as events:
            seen = await up_to(events, "text")
            await doomed.kill()
            with pytest.raises(httpx.TransportError):
                await up_to(events, "finished")
        assert (await two.post("/runs", json=body, headers=key)).json()["id"] == id
        async with watching(two, id, headers={"Last-Event-ID": seen[-1]["cursor"]}) as events:
            gates[gate].open()
            seen += await up_to(events, "step")
        await launch(ports[0])
        seen += await watched(one, id, headers={"Last-Event-ID": seen[-1]["cursor"]})
        assert seen == await watched(two, id)

        await settled(two, await start(one, "held", "third", conversation=conversation))
        kept = [(await http.get(f"/conversations/{conversation}")).json() for http in (one, two)]
    reply = "Before the gate. After it."
    assert kept[0] == kept[1]
    assert blocks(kept[0]["messages"], "text") == ["first", reply, gate, reply, "third", reply]
