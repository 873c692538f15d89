"""The isolation table: every way into the gateway, with requests that aim at an owner's work.

A request names that work as DONE (an ended turn of the conversation CHAT) or OPEN (a turn of the
conversation BUSY, which waits for an approval). UNUSED is a name that the owner has not taken. Sent
by the owner, each request shows `SECRET` or changes the work.
"""

from dataclasses import dataclass, field, replace
from typing import Any

SECRET = "s3cret"


@dataclass(frozen=True)
class Http:
    method: str
    path: str
    body: Any = None
    headers: dict = field(default_factory=dict)
    lists: str = ""
    """For a listing, what it shows in place of `SECRET`."""


@dataclass(frozen=True)
class Socket:
    messages: list


@dataclass(frozen=True)
class NoWork:
    """A request that reaches nobody's work, not even its sender's."""

    request: Http


def start(**fields):
    return Http("POST", "/runs", {"agent": "a", "prompt": "hello", **fields})


def tool(name, **input):
    """A run whose model calls a background tool."""
    context = {"tool": name, "input": input, "started": ["DONE", "OPEN"]}
    return start(agent="delegator", context=context)


def public(path):
    return [NoWork(Http("GET", path))]


ROUTES = {
    "GET /": public("/"),
    "GET /console": public("/console/index.html"),
    "GET /settings": public("/settings"),
    "GET /openapi.json": public("/openapi.json"),
    "GET /healthz": public("/healthz"),
    "GET /readyz": public("/readyz"),
    "GET /agents": public("/agents"),
    "GET /me": public("/me"),
    "GET /spend": public("/spend"),
    "GET /a2a/{agent}/.well-known/agent-card.json": public("/a2a/a/.well-known/agent-card.json"),
    "POST /runs": [
        start(id="DONE", prompt="file", conversation="CHAT"),
        start(conversation="CHAT"),
        start(conversation="CHAT", replace="DONE"),
        start(conversation="BUSY", if_busy="interrupt"),
        start(conversation="BUSY", if_busy="steer"),
    ],
    "GET /runs": [Http("GET", path, lists="DONE") for path in ("/runs", "/runs?conversation=CHAT")],
    "GET /selection": [Http("GET", "/selection", lists="OPEN")],
    "GET /runs/{id}": [Http("GET", "/runs/DONE")],
    "GET /runs/{id}/events": [
        Http("GET", "/runs/DONE/events"),
        Http("GET", "/runs/DONE/events?follow=false"),
        Http("GET", "/runs/OPEN/events?on_disconnect=stop"),
    ],
    "GET /runs/{id}/children": [Http("GET", "/runs/DONE/children", lists='"results"')],
    "GET /runs/{id}/messages": [Http("GET", "/runs/DONE/messages")],
    "GET /runs/{id}/origin": [Http("GET", "/runs/OPEN/origin")],
    "GET /runs/{id}/forks": [Http("GET", "/runs/DONE/forks", lists='"forks"')],
    "GET /runs/{id}/questions": [Http("GET", "/runs/OPEN/questions", lists="approve")],
    "GET /runs/{id}/steps/{step}": [Http("GET", "/runs/DONE/steps/1")],
    "GET /runs/{id}/timeline": [Http("GET", "/runs/DONE/timeline", lists='"spans"')],
    "GET /runs/{id}/export": [Http("GET", "/runs/DONE/export", lists="Only the operator")],
    "GET /runs/{id}/calls/{key}": [Http("GET", "/runs/DONE/calls/KEY")],
    "GET /runs/{id}/files/{file}": [Http("GET", "/runs/DONE/files/FILE")],
    "POST /runs/{id}/stop": [Http("POST", "/runs/OPEN/stop")],
    "POST /runs/{id}/resume": [Http("POST", "/runs/DONE/resume", {"prompt": "hello"})],
    "POST /runs/{id}/respond": [Http("POST", "/runs/OPEN/respond", {"answers": {"q1": "yes"}})],
    "POST /runs/{id}/steer": [Http("POST", "/runs/OPEN/steer", {"text": "hello"})],
    "GET /conversations": [Http("GET", "/conversations", lists="CHAT")],
    "PUT /conversations/{name}": [Http("PUT", "/conversations/UNUSED")],
    "GET /conversations/{name}": [Http("GET", "/conversations/CHAT")],
    "GET /conversations/{name}/turns": [Http("GET", "/conversations/CHAT/turns")],
    "POST /conversations/{name}/close": [Http("POST", "/conversations/BUSY/close", {"stop": True})],
    "DELETE /conversations/{name}": [Http("DELETE", "/conversations/CHAT")],
}

_TURN = {"conversation": "CHAT", "agent": "a", "prompt": "hello"}
ROUTES |= {
    "GET /ui/health": public("/ui/health"),
    "POST /ui/watch": [Http("POST", "/ui/watch", {"runs": ["DONE"]})],
    "GET /ui/conversation": [Http("GET", "/ui/conversation?name=CHAT", lists='"is_closed"')],
    "POST /ui/turns": [
        Http("POST", "/ui/turns", _TURN),
        Http("POST", "/ui/turns", _TURN | {"replace": "DONE"}),
    ],
}

_HELLO = {"id": "u", "role": "user", "content": "hi", "parts": [{"type": "text", "text": "hi"}]}
_RESUME = {"interruptId": "belay:OPEN:q1", "status": "resolved", "payload": "yes"}


def _agui(thread, *messages, **fields):
    return Http(
        "POST", "/agui/a", {"threadId": thread, "runId": "r", "messages": messages, **fields}
    )


def _ai_sdk(chat, message):
    return Http("POST", "/ai-sdk/a", {"id": chat, "messages": [message]})


ROUTES |= {
    "POST /agui/{agent}": [
        _agui("CHAT"),
        _agui("BUSY", resume=[_RESUME]),
        _agui("BUSY", resume=[_RESUME | {"status": "cancelled"}]),
        _agui("CHAT", _HELLO),
    ],
    "POST /agui/{agent}/{thread}/stop": [Http("POST", "/agui/a/BUSY/stop")],
    "POST /ai-sdk/{agent}": [
        _ai_sdk("CHAT", _HELLO | {"id": "belay:DONE"}),
        _ai_sdk("BUSY", _HELLO),
        replace(
            _ai_sdk("BUSY", {"id": "belay:OPEN:reply", "role": "assistant", "parts": []}),
            lists='"waiting"',
        ),
    ],
    "GET /ai-sdk/{agent}/{chat}/stream": [Http("GET", "/ai-sdk/a/CHAT/stream?replay=true")],
    "GET /ai-sdk/{agent}/{chat}/messages": [Http("GET", "/ai-sdk/a/CHAT/messages")],
    "POST /ai-sdk/{agent}/{chat}/stop": [Http("POST", "/ai-sdk/a/BUSY/stop")],
}

_ATTACH = {"type": "attach", "run": "OPEN"}
_START = {"type": "start", "agent": "a", "message": "hello"}
WEBSOCKET = {
    "start": [
        Socket([_START | {"conversation": "BUSY"}]),
        Socket([_START | {"conversation": "CHAT", "replace": "DONE"}]),
    ],
    "attach": [Socket([_ATTACH | {"run": "DONE"}])],
    "cancel": [Socket([_ATTACH, {"type": "cancel"}])],
    "respond": [Socket([_ATTACH, {"type": "respond", "answers": {"q1": "yes"}}])],
    "steer": [Socket([_ATTACH, {"type": "steer", "text": "hello"}])],
}

TOOLS = {
    "start_run": [NoWork(tool("start_run", agent_name="a", prompt="hello"))],
    "list_runs": [replace(tool("list_runs"), lists="waiting")],
    "check_run": [tool("check_run", id="DONE")],
    "stop_run": [tool("stop_run", id="OPEN")],
}

_V1 = {"A2A-Version": "1.0"}
_HOOK = {"url": "http://127.0.0.1:1/"}


def _messages(**fields):
    aims = ({"contextId": "CHAT"}, {"taskId": "OPEN"})
    return [{"message": {"messageId": "m", **fields, **aim}} for aim in aims]


_SENDS = _messages(role="ROLE_USER", parts=[{"text": "yes"}])
_OLD_REST_SENDS = _messages(role="ROLE_USER", content=[{"text": "yes"}])
_OLD_SENDS = _messages(role="user", kind="message", parts=[{"kind": "text", "text": "yes"}])
_OLD_REST_SENDS = [it | {"configuration": {"blocking": True}} for it in _OLD_REST_SENDS]


def _rpc(method, *params, path="/a2a/a"):
    headers = {} if "/" in method else _V1
    bodies = ({"jsonrpc": "2.0", "id": 1, "method": method, "params": it} for it in params)
    return [Http("POST", path, body, headers) for body in bodies]


A2A_METHODS = {
    method: _rpc(method, *params)
    for method, params in {
        "SendMessage": _SENDS,
        "SendStreamingMessage": _SENDS,
        "GetTask": [{"id": "DONE"}],
        "CancelTask": [{"id": "OPEN"}],
        "SubscribeToTask": [{"id": "OPEN"}],
        "message/send": _OLD_SENDS,
        "message/stream": _OLD_SENDS,
        "tasks/get": [{"id": "DONE"}],
        "tasks/cancel": [{"id": "OPEN"}],
        "tasks/resubscribe": [{"id": "OPEN"}],
    }.items()
} | {
    method: [NoWork(*_rpc(method, params))]
    for method, params in {
        "CreateTaskPushNotificationConfig": {"taskId": "OPEN", **_HOOK},
        "GetTaskPushNotificationConfig": {"taskId": "OPEN", "id": "p"},
        "ListTaskPushNotificationConfigs": {"taskId": "OPEN"},
        "DeleteTaskPushNotificationConfig": {"taskId": "OPEN", "id": "p"},
        "GetExtendedAgentCard": {},
        "tasks/pushNotificationConfig/set": {"taskId": "OPEN", "pushNotificationConfig": _HOOK},
        "tasks/pushNotificationConfig/get": {"id": "OPEN"},
        "tasks/pushNotificationConfig/list": {"id": "OPEN"},
        "tasks/pushNotificationConfig/delete": {"id": "OPEN", "pushNotificationConfigId": "p"},
        "agent/getAuthenticatedExtendedCard": {},
    }.items()
}
A2A_METHODS["ListTasks"] = [
    replace(it, lists="DONE") for it in _rpc("ListTasks", {}, {"contextId": "CHAT"})
]


def _rest(version, headers, sends, card):
    def row(method, route, id="OPEN", bodies=(None,), kind=lambda request: request):
        path = f"/a2a/a{version}{route.format(id=id, push_id='p')}"
        requests = [kind(Http(method, path, body, headers)) for body in bodies]
        return {f"{method} /a2a/{{agent}}{version}{route}": requests}

    pushes = "/tasks/{id}/pushNotificationConfigs"
    return {
        **row("POST", "/message:send", bodies=sends),
        **row("POST", "/message:stream", bodies=sends),
        **row("GET", "/tasks/{id}", "DONE"),
        **row("POST", "/tasks/{id}:cancel"),
        **row("GET", "/tasks/{id}:subscribe"),
        **row("POST", "/tasks/{id}:subscribe"),
        **row("POST", pushes, bodies=[{}], kind=NoWork),
        **row("GET", pushes, kind=NoWork),
        **row("GET", pushes + "/{push_id}", kind=NoWork),
        **row("DELETE", pushes + "/{push_id}", kind=NoWork),
        **row("GET", card, kind=NoWork),
    }


ROUTES |= {
    "WEBSOCKET /ws": WEBSOCKET["attach"],
    "POST /a2a/{agent}": A2A_METHODS["GetTask"],
    "POST /a2a/{agent}/": _rpc("GetTask", {"id": "DONE"}, path="/a2a/a/"),
    "GET /a2a/{agent}/tasks": [Http("GET", "/a2a/a/tasks", headers=_V1, lists="DONE")],
    **_rest("", _V1, _SENDS, "/extendedAgentCard"),
    **_rest("/v1", {}, _OLD_REST_SENDS, "/card"),
}
