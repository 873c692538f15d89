"""The work that every contender does. Its prompt says how much."""

import asyncio
import base64
import itertools
import json
import os
import random
import string
import time
import uuid
from collections.abc import AsyncGenerator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from strands.models import Model

STUCK_STEP = 3
_letters = random.Random(0)
_WORDS = [
    "".join(_letters.choices(string.ascii_lowercase, k=_letters.randint(2, 10)))
    for _ in range(50_000)
]


@dataclass(frozen=True)
class Job:
    steps: int = 1
    """Model replies. Each but the last asks for a tool."""
    size: int = 2000
    """Characters in each tool result."""
    words: int = 1
    """In each reply."""
    pause: float = 0
    """Seconds between one word and the next."""
    marks: bool = False
    """The model says on its worker's output when each reply begins and ends."""
    says_the_time: bool = False
    """Each word is the time at which the model gave it."""
    heartbeat: float = 10
    """The peer's heartbeat timeout."""
    batch: float | None = None
    """The peer's streaming interval. None turns its streaming off."""
    effects: str | None = None
    """A file in which each tool call writes its step. The first call of `STUCK_STEP` then hangs."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def prompt(self) -> str:
        return json.dumps(asdict(self))


def mark(what: str, id: str, **more: Any) -> None:
    os.write(1, json.dumps({"mark": what, "id": id, "at": time.time(), **more}).encode() + b"\n")


def noise(size: int) -> str:
    """Text that does not compress: random base64, in words of 63 characters."""
    letters = base64.b64encode(os.urandom(size)).decode()
    return " ".join(letters[start : start + 63] for start in range(0, size, 63))[:size]


async def fetch(job: str, step: int) -> str:
    """Fetch a page."""
    asked = json.loads(job)
    if "effects" in asked:
        await _have_effect(Path(asked["effects"]), asked["id"], step)
    size = asked["size"]
    page = " ".join(random.Random(f"{job}{step}").choices(_WORDS, k=size // 5))
    return f"{step} {page}"[:size]


async def _have_effect(log: Path, id: str, step: int) -> None:
    with log.open("a") as file:
        file.write(f"{step}\n")
    if step == STUCK_STEP and log.read_text().split().count(str(step)) == 1:
        mark("stuck", id)
        await asyncio.Event().wait()


class BenchModel(Model):
    """It finds its place from the last two messages, so a trimmed context suits it too."""

    def update_config(self, **config: Any) -> None:
        """There is nothing to configure."""

    def get_config(self) -> dict[str, Any]:
        return {"model_id": "bench", "context_window_limit": 10**9}

    def structured_output(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def stream(self, messages: Any, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        if prompt := messages[-1]["content"][0].get("text"):
            step = 1
        else:
            asked = messages[-2]["content"][-1]["toolUse"]["input"]
            prompt, step = asked["job"], asked["step"] + 1
        return _script(prompt, step)


async def reply(prompt: str, step: int) -> tuple[str, dict[str, Any] | None]:
    """Read the model's stream without Strands. Give its text, and any arguments for `fetch`."""
    words, arguments = [], None
    async for event in _script(prompt, step):
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        if "text" in delta:
            words.append(delta["text"])
        elif "toolUse" in delta:
            arguments = json.loads(delta["toolUse"]["input"])
    return "".join(words), arguments


async def _script(prompt: str, step: int) -> AsyncGenerator[Any, None]:
    job, began = Job(**json.loads(prompt)), time.monotonic()
    if job.marks:
        mark("begin", job.id, step=step)
    yield {"messageStart": {"role": "assistant"}}
    try:
        for number, word in zip(range(job.words), itertools.cycle(_WORDS)):
            said = time.time() if job.says_the_time else word
            yield {"contentBlockDelta": {"delta": {"text": f"{said} "}}}
            if job.pause:
                # Like a remote model, it keeps its own time whatever its reader does.
                await asyncio.sleep(began + (number + 1) * job.pause - time.monotonic())
    finally:
        if job.marks:
            mark("end", job.id, step=step)
    yield {"contentBlockStop": {}}
    if step < job.steps:
        use = {"toolUseId": f"use-{step}", "name": "fetch"}
        brief = {key: value for key, value in json.loads(prompt).items() if value != _USUAL[key]}
        input = json.dumps({"job": json.dumps(brief | {"size": job.size}), "step": step})
        yield {"contentBlockStart": {"start": {"toolUse": use}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": input}}}}
        yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": "tool_use" if step < job.steps else "end_turn"}}
    usage = {"inputTokens": 10, "outputTokens": job.words, "totalTokens": 10 + job.words}
    yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}


_USUAL = asdict(Job())
