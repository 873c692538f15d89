"""Stories of an owner who takes two turns through the gateway, in each of its protocols.

Each client does what the protocol's page advises after a lost connection.
"""

import json

from websockets.asyncio.client import connect

from tests.chaos import script
from tests.chaos.stories.story import Served, Turn, insist
from tests.chaos.web import Reconnect, Web


def chat_in(protocol):
    async def chat(story):
        story.belay = story.belay.as_owner(story.name)
        await take_turns(story, protocol, "clerk")

    chat.__name__ = protocol.__name__
    return chat


async def take_turns(story, protocol, agent):
    web, conversation = Web(story), story.belay.conversation(story.conversation)

    async def turns():
        return [turn async for turn in conversation.turns()]

    for number in range(2):
        story.served.append(served := Served(script.task(f"{story.name}.{number}", 2)))
        await protocol(web, served, agent, story.conversation, f"turn-{number}")
    listed = await insist(turns)
    assert len(listed) == 2, f"Two requests made the turns {listed}."
    for served, turn in zip(story.served, listed, strict=True):
        served.seen = story.follow(turn.run_id, agent)
        story.turns.append(Turn(served.prompt, "queue", served.seen))
    await story.read_and_close()


class _EventReader:
    """Follows a run's own events, which server-sent events and the WebSocket both carry."""

    def __init__(self, served):
        self._served, self._recorded = served, ""
        served.cursors = []

    @property
    def cursor(self):
        return self._served.cursors[-1] if self._served.cursors else None

    def read(self, event):
        """Returns whether the run has ended."""
        served, kind = self._served, event["type"]
        if kind == "error":
            assert event["code"] == "unavailable", event
            raise Reconnect("unavailable")
        served.cursors.append(event["cursor"])
        if not event.get("source"):
            if kind in ("text", "chunk"):
                served.text += event["text" if kind == "text" else "data"]
            elif kind == "step":
                self._recorded = served.text
            elif kind == "retrying":
                served.text = self._recorded
        return kind in ("finished", "complete", "cancelled")


async def http(web, served, agent, conversation, id):
    body = {"agent": agent, "prompt": served.prompt, "conversation": conversation, "id": id}
    response, reader = await web.request("POST", "/runs", body), _EventReader(served)
    assert response.status_code == 202, response.text

    async def watch():
        headers = {"Last-Event-ID": reader.cursor} if reader.cursor else {}
        async with web.open("GET", f"/runs/{id}/events", headers=headers) as stream:
            async for event in web.events(stream):
                if reader.read(event):
                    return

    await web.insist(watch, served)


async def websocket(web, served, agent, conversation, id):
    start = {"agent": agent, "message": served.prompt, "conversation": conversation, "id": id}
    reader = _EventReader(served)

    async def watch():
        url = web.url.replace("http", "ws", 1) + "/ws"
        options = {"open_timeout": None, "ping_interval": None, "proxy": None}
        async with connect(url, additional_headers=web.headers, **options) as socket:
            attach = {"type": "attach", "run": id, "after": reader.cursor}
            await socket.send(json.dumps(attach if reader.cursor else {"type": "start", **start}))
            async for frame in web.impatiently(socket):
                if (event := json.loads(frame))["type"] != "attached" and reader.read(event):
                    return
        raise Reconnect("stream ended")

    await web.insist(watch, served)


async def a2a(web, served, agent, conversation, id):
    parts, task_id = [{"text": served.prompt}], None
    message = {"messageId": id, "contextId": conversation, "role": "ROLE_USER", "parts": parts}
    served.is_answer_alone = True

    def text_of(artifact):
        return "".join(part.get("text", "") for part in artifact.get("parts", []))

    def read(event):
        """Returns whether the task has ended."""
        nonlocal task_id
        if error := event.get("error"):
            assert "did not answer" in error["message"], error
            raise Reconnect("unavailable")
        if update := event.get("artifactUpdate"):
            if not update.get("append"):
                served.shown.append(served.text)
                served.text = ""
            served.text += text_of(update["artifact"])
            # The last chunk is the answer, and only the task's status is still to come.
            return update.get("lastChunk", False)
        if task := event.get("task"):
            task_id, served.text = task["id"], "".join(map(text_of, task.get("artifacts", [])))
        state = (task or event["statusUpdate"])["status"]["state"]
        return state not in ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING")

    async def watch():
        if task_id:
            opening = web.open("POST", f"/a2a/{agent}/tasks/{task_id}:subscribe")
        else:
            path, key = f"/a2a/{agent}/message:stream", {"Idempotency-Key": id}
            opening = web.open("POST", path, {"message": message}, key)
        async with opening as stream:
            if task_id and stream.status_code == 400:  # The task has ended meanwhile.
                response = await web.request("GET", f"/a2a/{agent}/tasks/{task_id}")
                assert read({"task": response.json()}), response.text
                return
            async for event in web.events(stream):
                if read(event):
                    return

    await web.insist(watch, served)


async def agui(web, served, agent, conversation, id):
    messages = [{"id": id, "role": "user", "content": served.prompt}]
    body, texts = {"threadId": conversation, "runId": id, "messages": messages}, {}

    async def watch():
        async with web.open("POST", f"/agui/{agent}", body) as stream:
            async for event in web.events(stream):
                match event:
                    case {"type": "MESSAGES_SNAPSHOT", "messages": snapshot}:
                        texts.clear()
                        replies = (it for it in snapshot if it["role"] == "assistant")
                        texts.update({it["id"]: it.get("content", "") for it in replies})
                    case {"type": "TEXT_MESSAGE_CONTENT", "messageId": key, "delta": delta}:
                        texts[key] = texts.get(key, "") + delta
                    case {"type": "RUN_ERROR"}:
                        assert event["code"] == "unavailable", event
                        raise Reconnect("unavailable")
                    case {"type": "RUN_FINISHED"}:
                        return
                served.text = "".join(texts.values())

    await web.insist(watch, served)


async def ai_sdk(web, served, agent, conversation, id):
    message = {"id": id, "role": "user", "parts": [{"type": "text", "text": served.prompt}]}
    has_started = False

    async def watch():
        nonlocal has_started
        if has_started:
            opening = web.open("GET", f"/ai-sdk/{agent}/{conversation}/stream?replay=true")
        else:
            body = {"id": conversation, "messages": [message]}
            opening = web.open("POST", f"/ai-sdk/{agent}", body)
        earlier_steps = ""
        async with opening as stream:
            async for chunk in web.events(stream):
                match chunk["type"]:
                    case "start":
                        has_started, served.text = True, ""
                    case "start-step":
                        earlier_steps = served.text
                    case "reset-step":
                        served.text = earlier_steps
                    case "text-delta":
                        served.text += chunk["delta"]
                    case "error":
                        assert "did not answer" in chunk["errorText"], chunk
                        raise Reconnect("unavailable")
                    case "finish":
                        return

    await web.insist(watch, served)


PROTOCOLS = (http, websocket, a2a, agui, ai_sdk)
