"""Checks and waits that many tests share."""

import ast
import asyncio
import gc
import os
import uuid
from contextlib import asynccontextmanager
from itertools import pairwise

import psutil
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from strands_belay import Belay, Transcript
from strands_belay.testing import ScriptedModel

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40


def sized(small, full):
    """The size of a test: `full` under `make release-check`, and otherwise `small`.

    The promise that the test checks must still be able to fail at the small size.
    """
    return full if os.environ.get("BELAY_FULL_SIZE") == "1" else small


def scripted(*replies, delay=0, tokens=(10, 5), **options):
    """A factory of agents that share one scripted model, which is the factory's `model`."""

    def factory():
        return Agent(model=factory.model, **options)

    factory.model = ScriptedModel(*replies, delay=delay, tokens=tokens)
    return factory


def unique(prefix="id"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


async def next_event(run, type, *, where=lambda event: True, after=None):
    async for event in run.events(after=after):
        if event.type == type and where(event):
            return event
    raise AssertionError(f"The run ended with no such {type!r} event: {await run.result()}")


async def all_events(run, **options):
    return [event async for event in run.events(**options)]


async def eventually(check, seconds=30):
    """For what Temporal or the system offers no event for, such as a listing."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.05)


def watched_text(events):
    transcript = Transcript()
    for event in events:
        transcript.feed(event)
    return transcript.text


def blocks(messages, kind):
    return [block[kind] for message in messages for block in message["content"] if kind in block]


def said(messages, role="user"):
    """The texts in the messages of one role."""
    return blocks([message for message in messages if message["role"] == role], "text")


def result_texts(messages):
    return [result["content"][0].get("text") for result in blocks(messages, "toolResult")]


def assert_valid(messages):
    """Roles alternate, and each tool use has exactly one result, in the next message."""
    for before, after in pairwise([*messages, None]):
        uses = sorted(use["toolUseId"] for use in blocks([before], "toolUse"))
        results = blocks([after] if after else [], "toolResult")
        assert uses == sorted(result["toolUseId"] for result in results)
        assert after is None or after["role"] != before["role"]


class Counted:
    """An async tool that counts its calls, and waits at `gate` if it has one."""

    def __init__(self, name="work", gate=None):
        self.calls, self.gate = 0, gate

        async def call() -> str:
            self.calls += 1
            number = self.calls
            if gate:
                await gate.wait()
            return f"{name} {number}"

        self.tool = tool(call, name=name, description="Work.")


async def expire(env, workflow_id, run_id=""):
    """Do to a closed workflow what the end of its retention does."""
    execution = WorkflowExecution(workflow_id=workflow_id, run_id=run_id)
    await env.client.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
    )

    async def gone():
        try:
            await env.client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
        except RPCError as error:
            return error.status == RPCStatusCode.NOT_FOUND
        return False

    await eventually(gone, seconds=120)


async def segments(env, workflow_id):
    """The histories of a workflow's Temporal runs, oldest first."""
    histories = [await env.client.get_workflow_handle(workflow_id).fetch_history()]
    while True:
        started = histories[0].events[0].workflow_execution_started_event_attributes
        if not (earlier := started.continued_execution_run_id):
            return histories
        handle = env.client.get_workflow_handle(workflow_id, run_id=earlier)
        histories.insert(0, await handle.fetch_history())


def needing_approval(agent, tool_name):
    def ask(event):
        if event.tool_use["name"] != tool_name:
            return
        if event.interrupt("approve", reason={"tool": tool_name}) != "yes":
            event.cancel_tool = "Refused."

    agent.add_hook(ask, BeforeToolCallEvent)
    return agent


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@asynccontextmanager
async def own_worker(env, plugin, client_options, task_queue=None, **worker_options):
    """Like `env.worker`, on a client with options of its own."""
    client = await Client.connect(env.server.address, **client_options)
    queue = task_queue or unique("queue")
    plugins = [plugin, *worker_options.pop("plugins", [])]
    async with Worker(client, task_queue=queue, plugins=plugins, **worker_options):
        yield Belay(client, task_queue=queue)


async def stored_bytes(env, workflow_id):
    histories = await segments(env, workflow_id)
    return b"".join(event.SerializeToString() for each in histories for event in each.events)


def syntax_of(file):
    """Python 3.11's parser fails if a collection in the middle of it lets another thread parse."""
    gc.disable()
    try:
        return ast.parse(file.read_text())
    finally:
        gc.enable()
