"""Each row of the isolation table reaches the work of whoever sends it, and nobody else's."""

import json
import re
from contextlib import suppress

import pytest
from a2a.compat.v0_3.jsonrpc_adapter import JSONRPC03Adapter
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from fastapi.routing import iter_route_contexts
from starlette.routing import Mount
from strands import Agent

from strands_belay import NotFoundError
from strands_belay.contract import owners
from strands_belay.gateway import create_app
from strands_belay.gateway.websocket.session import MESSAGES
from strands_belay.history.conversations import read_conversation
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.tools import background_tools
from tests.conversations.support import exchange, listed, recalling, say
from tests.gateway import isolation as table
from tests.gateway.isolation import SECRET, NoWork, Socket
from tests.gateway.support import by_header, chatting, serving, up_to
from tests.support import all_events, eventually, next_event, said, unique

ROWS = table.ROUTES | table.WEBSOCKET | table.A2A_METHODS | table.TOOLS
_NAME = re.compile("DONE|OPEN|CHAT|BUSY|UNUSED|KEY|FILE")


def delegator(run):
    """Calls the tool that the context names, and repeats what it gave."""
    name, input = run.context["tool"], run.context["input"]

    def reply(messages):
        result = messages[-1]["content"][-1].get("toolResult")
        return json.dumps(result["content"]) if result else ToolUse(name, **input)

    # The tools' own list of what was started is forged, so only the owner's client holds them back.
    state = {"belay_background_runs": dict.fromkeys(run.context["started"], "a")}
    return Agent(model=ScriptedModel(reply), tools=background_tools(["a"]), state=state)


class Work:
    """What one owner has. `names` are as that owner knows them."""

    def __init__(self, operator):
        self.owner = unique("ann")
        self.belay = operator.as_owner(self.owner)
        self.names = {it: unique(it.lower()) for it in ("DONE", "OPEN", "CHAT", "BUSY", "UNUSED")}

    async def build(self):
        belay, names = self.belay, self.names
        await belay.conversation(names["CHAT"]).create(exchange(SECRET, "Noted."))
        prompt = [{"text": SECRET}, {"text": "pay"}]
        waiting = await belay.start("a", prompt, id=names["OPEN"], conversation=names["BUSY"])
        [file] = (await say(belay, "file", names["CHAT"], id=names["DONE"])).files
        call = (await next_event(belay.get(names["DONE"]), "tool_started")).tool
        self.ids = {"KEY": call.key, "FILE": file.id}
        await next_event(waiting, "waiting")
        self.as_built = await self.state()

    async def until_listed(self):
        async def has_both_runs():
            return {row.id async for row in self.belay.list()} >= {
                self.names["DONE"],
                self.names["OPEN"],
            }

        await eventually(has_both_runs)
        await listed(self.belay, 2)

    async def state(self):
        belay, names, found = self.belay, self.names, {}
        for name in ("CHAT", "BUSY", "UNUSED"):
            qualified = owners.qualify(self.owner, names[name])
            with suppress(NotFoundError):
                conversation = await read_conversation(belay.client, belay.task_queue, qualified)
                messages = await belay.conversation(names[name]).messages()
                found[name] = said(messages), await conversation.is_closed()
        for name in ("DONE", "OPEN"):
            with suppress(NotFoundError):
                found[name] = await all_events(belay.get(names[name]), follow=False)
        return found


class Gateway:
    def __init__(self, operator, http):
        self._operator, self._http, self._work = operator, http, None

    async def work(self):
        """It is built again only after a request has changed it."""
        if self._work is None or await self._work.state() != self._work.as_built:
            self._work = Work(self._operator)
            await self._work.build()
        return self._work

    async def send(self, request, owner, names):
        """All that `owner` is told, with the result of any run that the request started."""

        def aimed(value):
            return json.loads(
                _NAME.sub(lambda name: (names | self._work.ids)[name[0]], json.dumps(value))
            )

        headers = {"x-user": owner} if owner else {}
        if isinstance(request, Socket):
            return await self._chat(aimed(request.messages), headers)
        body, text = aimed(request.body), ""
        async with self._http.stream(
            request.method, aimed(request.path), json=body, headers=request.headers | headers
        ) as response:
            async for chunk in response.aiter_text():
                text += chunk
                if response.is_success and (SECRET in text or "event: waiting" in text):
                    break
        assert response.status_code < 500 or "nsupported" in text, text
        if location := response.headers.get("location"):
            text += (await self._http.get(f"{location}?wait=50", headers=headers)).text
        return f"{response.status_code} {text}"

    async def _chat(self, messages, headers):
        async with chatting(self._http, additional_headers=headers) as chat:
            for message in messages:
                await chat.socket.send(json.dumps(message))
            if len(messages) == 1:
                return json.dumps(await chat.turn())
            # Messages are acted on in order, so the refusal of this one comes after the others.
            await chat.send("nonsense")
            told = []
            while '\\"type\\" is' not in json.dumps(told):
                told += await up_to(chat, "error")
            return json.dumps(told)


@pytest.fixture(scope="module")
async def gateway(env):
    async with (
        env.worker({"a": recalling(), "delegator": delegator}) as operator,
        serving(operator, identify=by_header) as http,
    ):
        yield Gateway(operator, http)


def test_the_table_has_every_route_message_method_and_tool(belay):
    routes = set()
    for route in iter_route_contexts(create_app(belay).routes):
        is_mount = isinstance(route.original_route, Mount)
        methods = {"GET"} if is_mount else route.methods or {"WEBSOCKET"}
        routes |= {f"{method} {route.path}" for method in methods - {"HEAD"}}
    assert set(table.ROUTES) == routes
    assert set(table.WEBSOCKET) == set(MESSAGES)
    methods = JsonRpcDispatcher.METHOD_TO_MODEL | JSONRPC03Adapter.METHOD_TO_MODEL
    assert set(table.A2A_METHODS) == set(methods)
    assert set(table.TOOLS) == {tool.tool_name for tool in background_tools(["a"])}


@pytest.mark.parametrize("row", ROWS)
async def test_a_request_reaches_the_work_of_its_sender_alone(gateway, row):
    for entry in ROWS[row]:
        request, work = entry.request if isinstance(entry, NoWork) else entry, await gateway.work()
        signs = [SECRET]
        if lists := getattr(request, "lists", ""):
            await work.until_listed()
            signs.append(work.names.get(lists, lists))

        for prefix in ("", owners.prefix(work.owner)):
            names = {key: prefix + name for key, name in work.names.items()}
            told = await gateway.send(request, unique("bob"), names)
            assert not [sign for sign in signs if sign in told], request
        assert await work.state() == work.as_built, request

        told = await gateway.send(request, work.owner, work.names)
        shows = any(sign in told for sign in signs)
        if isinstance(entry, NoWork):
            assert not shows and await work.state() == work.as_built, request
        elif not shows or "on_disconnect" in str(request):

            async def has_changed(work=work):
                return await work.state() != work.as_built

            await eventually(has_changed, 10)


async def test_no_row_that_reaches_work_is_open_to_an_unknown_caller(gateway):
    work = await gateway.work()
    for entry in (entry for row in ROWS.values() for entry in row):
        if isinstance(entry, table.Http):
            assert (await gateway.send(entry, None, work.names)).startswith("401 "), entry
    assert await work.state() == work.as_built
