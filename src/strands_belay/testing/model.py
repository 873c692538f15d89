"""A Strands model that follows a script."""

import asyncio
import json
import re
import threading
import uuid
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from strands.models import Model
from strands.types.content import Messages


class ToolUse:
    """Part of a scripted reply: the model asks for a tool."""

    def __init__(self, name: str, /, **input: Any) -> None:
        self.name, self.input = name, input


class Gate:
    """Holds a model or a tool at a known point until the test opens it. Any thread may use it."""

    def __init__(self) -> None:
        self.calls = 0
        """How many times it has been reached."""
        self._lock = threading.Lock()
        self._opened: Future[None] = _uncancellable()
        self._arrival: Future[None] = _uncancellable()

    async def wait(self) -> None:
        """For an async tool."""
        self._arrive()
        await asyncio.wrap_future(self._opened)

    def block(self) -> None:
        """For a sync tool. It wakes often, so that a stop can interrupt it."""
        self._arrive()
        while not self._opened.done():
            with suppress(TimeoutError):
                self._opened.result(0.01)

    async def entered(self, calls: int = 1) -> None:
        """Wait until it has been reached that many times."""
        while True:
            with self._lock:
                if self.calls >= calls:
                    return
                arrival = self._arrival
            await asyncio.wrap_future(arrival)

    def open(self) -> None:
        with self._lock:
            if not self._opened.done():
                self._opened.set_result(None)

    def _arrive(self) -> None:
        with self._lock:
            self.calls += 1
            arrival, self._arrival = self._arrival, _uncancellable()
        arrival.set_result(None)


Part = str | ToolUse | Gate | Exception
Reply = Part | list[Part] | Callable[[Messages], Any]


class ScriptedModel(Model):
    """Gives the reply whose place in the script is the number of replies in the conversation.

    So it keeps no count of its own, and carries on rightly on another worker. Past the end of the
    script it repeats the last reply.

    A reply is a part, a list of parts, or a function from the messages to either. Text is streamed
    a word at a time, a `ToolUse` asks for a tool, a `Gate` holds the stream, and an exception is
    raised.

    Args:
        delay: Seconds before each word.
        tokens: The input and output tokens that each reply reports.
    """

    def __init__(
        self, *replies: Reply, delay: float = 0, tokens: tuple[int, int] = (10, 5)
    ) -> None:
        if not replies:
            raise ValueError("A ScriptedModel needs at least one reply.")
        self.calls = 0
        """How many times it has been asked for a reply, in this process."""
        self.last_messages: Messages = []
        self._replies, self._delay, self._tokens = replies, delay, tokens
        self._config: dict[str, Any] = {"model_id": "scripted", "context_window_limit": 10**9}

    def update_config(self, **model_config: Any) -> None:
        self._config.update(model_config)

    def get_config(self) -> dict[str, Any]:
        return self._config

    def structured_output(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("Use structured_output_model=, and script a ToolUse of its name.")

    async def stream(
        self, messages: Messages, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        self.calls += 1
        self.last_messages = messages
        place = sum(message["role"] == "assistant" for message in messages)
        reply = self._replies[min(place, len(self._replies) - 1)]
        reply = reply(messages) if callable(reply) else reply
        parts = reply if isinstance(reply, list) else [reply]
        yield {"messageStart": {"role": "assistant"}}
        in_text = False
        for part in parts:
            if isinstance(part, Exception):
                raise part
            if isinstance(part, Gate):
                await part.wait()
            elif isinstance(part, ToolUse):
                if in_text:
                    yield {"contentBlockStop": {}}
                in_text = False
                use = {"toolUseId": f"use-{uuid.uuid4().hex[:12]}", "name": part.name}
                yield {"contentBlockStart": {"start": {"toolUse": use}}}
                yield {
                    "contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(part.input)}}}
                }
                yield {"contentBlockStop": {}}
            else:
                for word in re.findall(r"\s*\S+\s*|\s+", part):
                    if self._delay:
                        await asyncio.sleep(self._delay)
                    in_text = True
                    yield {"contentBlockDelta": {"delta": {"text": word}}}
        if in_text:
            yield {"contentBlockStop": {}}
        uses_tools = any(isinstance(part, ToolUse) for part in parts)
        yield {"messageStop": {"stopReason": "tool_use" if uses_tools else "end_turn"}}
        read, written = self._tokens
        usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}


def _uncancellable() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
