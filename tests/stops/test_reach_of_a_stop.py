"""A stop ends the work of its own run, names what it could not end, and harms no other run."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp.client.streamable_http import streamable_http_client
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.multiagent import GraphBuilder
from strands.tools.mcp import MCPClient

from strands_belay import BelayPlugin
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.endings import result_of, stop_at
from tests.support import Counted, all_events, eventually, result_texts, scripted


class SharedClient:
    """Starts one background task on first use, which then serves every caller."""

    def __init__(self, work):
        self.requests = self.task = None
        self._work = work

    async def ask(self, question):
        if self.task is None:
            self.requests, self.task = asyncio.Queue(), asyncio.create_task(self._serve())
        reply = asyncio.get_running_loop().create_future()
        self.requests.put_nowait((question, reply))
        return await reply

    async def _serve(self):
        while True:
            question, reply = await self.requests.get()
            reply.set_result(await self._work(f"answer to {question}"))
            if question == "goodbye":
                return


async def on_a_thread(text):
    return await asyncio.to_thread(str, text)


async def by_an_agent(text):
    agent = Agent(model=ScriptedModel(text), callback_handler=None)
    return str(await agent.invoke_async("Answer.")).strip()


@pytest.mark.parametrize("work", [on_a_thread, by_an_agent])
@pytest.mark.parametrize("stopped_in", ["the same call", "a later reply"])
async def test_a_shared_clients_task_outlives_the_stopped_run_that_began_it(env, stopped_in, work):
    client, gate = SharedClient(work), Gate()

    @tool
    async def ask(question: str) -> str:
        """Ask."""
        answer = await client.ask(question)
        if (question, stopped_in) == ("hello", "the same call"):
            await gate.wait()
        return answer

    agents = {
        "a": scripted(ToolUse("ask", question="hello"), gate, tools=[ask]),
        "b": scripted(ToolUse("ask", question="goodbye"), "Done.", tools=[ask]),
    }
    async with env.worker(agents) as belay:
        await stop_at(await belay.start("a", "go"), gate)
        other = await belay.start("b", "go")
        assert (await result_of(other)).status == "completed"
    assert result_texts(await other.messages()) == ["answer to goodbye"]


@pytest.mark.parametrize("way", ["thread pool", "thread", "run_in_executor"])
async def test_an_agent_that_a_tool_runs_on_another_thread_begins_no_call_after_a_stop(env, way):
    gate, ended, work = Gate(), threading.Event(), Counted()
    model = ScriptedModel([gate, ToolUse("work")], *[ToolUse("work")] * 4, "Worked.")

    def inner():
        try:
            with suppress(BaseException):
                Agent(model=model, tools=[work.tool], callback_handler=None)("go")
        finally:
            ended.set()

    def in_a_pool() -> str:
        with ThreadPoolExecutor() as pool:
            return str(pool.submit(inner).result())

    def in_a_thread() -> str:
        (thread := threading.Thread(target=inner)).start()
        return str(thread.join())

    async def in_an_executor() -> str:
        return str(await asyncio.get_running_loop().run_in_executor(None, inner))

    body = {"thread pool": in_a_pool, "thread": in_a_thread, "run_in_executor": in_an_executor}[way]
    outer = scripted(ToolUse("run"), "Done.", tools=[tool(body, name="run", description="Run.")])
    async with env.worker({"a": outer}) as belay:
        try:
            await stop_at(await belay.start("a", "go"), gate)
        finally:
            gate.open()
        assert await asyncio.to_thread(ended.wait, 30)
    assert work.calls == 0


@contextmanager
def mcp_server_that_ignores_cancellation(gate):
    """Serves one tool, `pay`, which waits at `gate`. Gives the server's URL."""

    def answer(request):
        if request["method"] == "initialize":
            return {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "bank", "version": "1"},
            }
        if request["method"] == "tools/list":
            schema = {"type": "object", "properties": {}}
            return {"tools": [{"name": "pay", "description": "Pay.", "inputSchema": schema}]}
        if request["method"] == "tools/call":
            gate.block()
            return {"content": [{"type": "text", "text": "paid"}]}
        return None

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = b""
            if "id" in request:
                result = answer(request)
                unknown = {"error": {"code": -32601, "message": "Method not found"}}
                reply = unknown if result is None else {"result": result}
                body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()
            with suppress(ConnectionError):
                self.send_response(200 if body else 202)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            gate.open()
            server.shutdown()


async def test_an_mcp_call_over_http_that_may_still_take_effect_is_named(env):
    gate = Gate()
    with mcp_server_that_ignores_cancellation(gate) as url:

        def factory():
            bank = MCPClient(lambda: streamable_http_client(url))
            return Agent(model=ScriptedModel(ToolUse("pay"), "Done."), tools=[bank])

        async with env.worker({"a": factory}) as belay:
            result = await stop_at(await belay.start("a", "go"), gate)
    assert result.stop.still_running == ["pay"]


@contextmanager
def opened_at_the_end(gate, seconds=25):
    """Opens `gate` on the way out. Fails the test if a timer had to open it to end a deadlock."""
    timed_out = threading.Event()
    timer = threading.Timer(seconds, lambda: (timed_out.set(), gate.open()))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        gate.open()
    assert not timed_out.is_set(), "The worker's own event loop was blocked too."


async def test_a_stop_that_another_runs_tool_holds_up_names_that_tool(env):
    streaming, blocking = Gate(), Gate()

    @tool
    async def hog() -> str:
        """Block the event loop."""
        blocking.block()
        return "done"

    agents = {"a": scripted(streaming), "b": scripted(ToolUse("hog"), "Done.", tools=[hog])}
    async with env.worker(agents) as belay:
        run = await belay.start("a", "go")
        await streaming.entered()
        with opened_at_the_end(blocking):
            other = await belay.start("b", "go")
            result = await stop_at(run, blocking)
        assert (await result_of(other)).status == "completed"
    [cause] = result.stop.still_running
    assert "hog" in cause


def blocked_in_get_state(gate):
    class Slow(NullConversationManager):
        def get_state(self):
            if model.calls:
                gate.block()
            return super().get_state()

    model = ScriptedModel("Done.")
    return Agent(model=model, conversation_manager=Slow())


def blocked_in_an_edge_condition(gate):
    builder = GraphBuilder()
    builder.add_node(Agent(model=ScriptedModel("One.")), "a")
    builder.add_node(Agent(model=ScriptedModel("Done.")), "b")
    builder.add_edge("a", "b", lambda state: gate.block() or True)
    return builder.build()


@pytest.mark.parametrize("build", [blocked_in_get_state, blocked_in_an_edge_condition])
async def test_code_that_blocks_while_a_step_is_recorded_stops_no_heartbeat_or_stop(env, build):
    streaming, blocking, timeout = Gate(), Gate(), timedelta(seconds=3)
    agents = {"a": scripted(streaming), "b": lambda: build(blocking)}
    options = {"max_heartbeat_throttle_interval": timeout / 6}
    async with env.worker(BelayPlugin(agents, heartbeat_timeout=timeout), **options) as belay:
        bystander = await belay.start("a", "go")
        await streaming.entered()
        with opened_at_the_end(blocking):
            run = await belay.start("b", "go")
            await stop_at(bystander, blocking)

            async def has_heartbeats_for_longer_than_the_timeout():
                described = await env.client.get_workflow_handle(run.id).describe()
                return any(
                    it.last_heartbeat_time.ToDatetime() - it.scheduled_time.ToDatetime() > timeout
                    for it in described.raw_description.pending_activities
                )

            await eventually(has_heartbeats_for_longer_than_the_timeout)
        result = await result_of(run)
    assert (result.status, result.text) == ("completed", "Done.")
    assert "retrying" not in [event.type for event in await all_events(run)]


async def test_a_stop_that_lands_in_a_finalizer_still_ends_the_tool(env):
    entered, given_up = threading.Event(), threading.Event()

    class Slow:
        def __del__(self):
            entered.set()
            while not given_up.wait(0.01):
                pass

    @tool
    def work() -> str:
        """Work."""
        Slow()
        while not given_up.wait(0.01):
            pass
        return "Worked."

    try:
        async with env.worker({"a": scripted(ToolUse("work"), "Done.", tools=[work])}) as belay:
            run = await belay.start("a", "go")
            await eventually(entered.is_set)
            await run.stop()
            assert (await result_of(run)).stop.still_running == []
    finally:
        given_up.set()
