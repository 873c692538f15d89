"""Whatever fails around a run is counted and shown, and every wait heeds a stop."""

import asyncio
import dataclasses
import itertools
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from strands_belay import BelayPlugin
from strands_belay.contract import names
from strands_belay.contract.journal.entries import (
    AttemptStarted,
    Batch,
    Call,
    ChildRun,
    RemoteHandle,
)
from strands_belay.contract.protocol import AttemptResult
from strands_belay.contract.views.models import Child
from strands_belay.testing import Gate
from tests.pipelines.workflows import Report
from tests.support import all_events, next_event, own_worker, scripted, unique

NOT_JSON = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{"))


class Refusing(PayloadCodec):
    """Raises on payloads that hold a word, in the direction that has one."""

    to_encode = to_decode = None

    async def encode(self, payloads):
        return self._unless(self.to_encode, payloads)

    async def decode(self, payloads):
        return self._unless(self.to_decode, payloads)

    def _unless(self, word, payloads):
        if word and any(word in payload.data for payload in payloads):
            raise ValueError("no key for this payload")
        return list(payloads)

    @property
    def options(self):
        return {"data_converter": dataclasses.replace(DataConverter.default, payload_codec=self)}


def replacing(**activities):
    """An interceptor that runs `activities[name](proceed)` in place of `belay.<name>`."""

    class Inbound(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            instead = activities.get(activity.info().activity_type.removeprefix("belay."))
            if instead is None:
                return await self.next.execute_activity(input)
            return await instead(lambda: self.next.execute_activity(input))

    class Replacing(Interceptor):
        def intercept_activity(self, next):
            return Inbound(next)

    return [Replacing()]


def first_write(*entries, kind="handover"):
    batch = Batch(claim=1, seq=0, entries=[entry.wire() for entry in entries])
    return AttemptResult(kind=kind, entries=[batch.wire()]).wire()


async def test_a_codec_that_raises_on_a_reply_fails_the_run_after_its_attempts(env):
    codec, factory = Refusing(), scripted("poison")
    codec.to_encode = b"poison"
    async with own_worker(env, BelayPlugin({"a": factory}, max_attempts=2), codec.options) as belay:
        result = await (await belay.start("a", "go")).result()
    assert (result.status, factory.model.calls) == ("failed", 2)
    assert "Gave up after 2 attempts" in result.error and "no key" in result.error
    assert "_unless" in result.error_stack


@pytest.mark.parametrize(
    ("outcome", "error_type"),
    [
        (KeyError("boom"), "KeyError"),
        (NOT_JSON, "UnreadableResult"),
        ({"kind": "done", "entries": [{"t": "nonsense"}]}, "UnreadableResult"),
        ({"kind": "handover", "cause": "stale"}, "NoProgress"),
    ],
)
async def test_an_agent_activity_that_gets_nowhere_is_counted(env, outcome, error_type):
    calls = []

    async def agent(proceed):
        calls.append(True)
        if len(calls) == 1:
            return first_write(AttemptStarted(max_attempts=2))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async with env.worker({"a": scripted("Hi.")}, interceptors=replacing(agent=agent)) as belay:
        events = await all_events(await belay.start("a", "go"))
    result = events[-1].result
    assert (result.status, result.error_type, len(calls)) == ("failed", error_type, 3)
    assert [event.attempt for event in events if event.type == "retrying"] == [2]


async def test_a_resume_that_cannot_be_decoded_shows_why_and_can_be_stopped(env):
    codec = Refusing()
    async with env.worker({"a": scripted("poison")}) as belay:
        first = await belay.start("a", "go")
        await first.result()
    codec.to_decode = b"poison"
    async with own_worker(
        env, BelayPlugin({"a": scripted("Hi.")}), codec.options, belay.task_queue
    ):
        run = await first.resume("more")
        assert "no key" in (await next_event(run, "retrying")).reason
        assert "no key" in (await run.progress()).error
        await run.stop()
        result = await run.result()
    assert result.status == "stopped" and "no key" in result.error and result.error_stack


async def test_a_failed_request_for_a_turn_is_shown_and_tried_again(env):
    failures = [ConnectionError("refused")]

    async def join(proceed):
        if failures:
            raise failures.pop()
        return await proceed()

    async with env.worker({"a": scripted("Hi.")}, interceptors=replacing(join=join)) as belay:
        input = {"agent": "a", "prompt": "go", "conversation": "c"}
        await env.client.start_workflow(
            names.RUN_WORKFLOW, input, id=(id := unique()), task_queue=belay.task_queue
        )
        events = await all_events(belay.get(id))
    assert ["refused" in event.reason for event in events if event.type == "retrying"] == [True]
    assert events[-1].result.text == "Hi."


async def test_a_conversation_that_cannot_copy_a_turn_says_so_and_recovers(env):
    broken = True

    async def log(proceed):
        if broken:
            raise ApplicationError("no key", next_retry_delay=timedelta(milliseconds=1))
        return await proceed()

    factory = scripted(lambda messages: f"{len(messages)} messages")
    async with env.worker({"a": factory}, interceptors=replacing(log=log)) as belay:
        await (await belay.start("a", "one", conversation="c")).result()
        result = await (await belay.start("a", "two", conversation="c")).result()
        assert result.status == "failed" and "no key" in result.error
        broken = False
        third = await belay.start("a", "three", conversation="c")
        assert (await third.result()).text == "3 messages"


@pytest.mark.slow
@pytest.mark.parametrize(("losses", "status"), [(11, "completed"), (10**6, "failed")])
async def test_a_conversation_outlasts_more_lost_workers_than_errors(env, losses, status):
    tries = itertools.count()

    async def log(proceed):
        if next(tries) < losses:
            raise ApplicationError(
                "", type="WorkerLost", next_retry_delay=timedelta(milliseconds=1)
            )
        return await proceed()

    async with env.worker({"a": scripted("Hi.")}, interceptors=replacing(log=log)) as belay:
        _, second = [await belay.start("a", it, conversation="c") for it in ("one", "two")]
        assert (await second.result()).status == status


@pytest.mark.parametrize("conversation", ["busy", "idle"])
async def test_a_turn_ends_on_a_stop_or_a_deadline_while_every_slot_is_taken(env, conversation):
    gate = Gate()
    options = {"max_concurrent_activities": 1, "disable_eager_activity_execution": True}
    async with env.worker({"a": scripted([gate, "Hi."])}, **options) as belay:
        first = await belay.start("a", "go", conversation="busy")
        await gate.entered()
        stopped = await belay.start("a", "next", conversation=conversation)
        late = await belay.start(
            "a", "last", conversation=conversation, timeout=timedelta(milliseconds=200)
        )
        await stopped.stop()
        assert (await stopped.result()).status == "stopped"
        assert (await late.result()).status == "timed_out"
        gate.open()
        assert (await first.result()).text == "Hi."
        after = await belay.start("a", "again", conversation=conversation)
        assert (await after.result()).status == "completed"


async def test_a_stop_that_comes_while_the_run_closes_reaches_its_background_runs(env):
    closing, stopped, child_id = asyncio.Event(), asyncio.Event(), unique()

    async def agent(proceed):
        if activity.info().workflow_id == child_id:
            return await proceed()
        result = first_write(
            ChildRun(child=Child(agent="a", id=child_id, status="running")),
            Call(key="k", id="t", name="remote"),
            RemoteHandle(key="k", note="task"),
        )
        return result | {"kind": "error", "failure": {"type": "Bug", "message": "Bug."}}

    async def abandon(proceed):
        closing.set()
        await stopped.wait()
        return AttemptResult(kind="done").wire()

    interceptors = replacing(agent=agent, abandon=abandon)
    async with env.worker({"a": scripted(Gate())}, interceptors=interceptors) as belay:
        child = await belay.start("a", "go", id=child_id)
        run = await belay.start("a", "go")
        await closing.wait()
        await run.stop()
        stopped.set()
        assert (await run.result()).status == (await child.result()).status == "stopped"


async def test_a_stack_reaches_the_result_and_not_temporals_message(env):
    plugin = BelayPlugin({"planner": scripted(ValueError("bad plan"))}, pipelines=[Report])
    async with env.worker(plugin) as belay:
        for agent, frame in [("planner", "ValueError"), ("report", "workflows.py")]:
            run = await belay.start(agent, "go")
            stack = (await run.result()).error_stack
            assert "Traceback" in stack and frame in stack
            history = await env.client.get_workflow_handle(run.id).fetch_history()
            failure = history.events[-1].workflow_execution_failed_event_attributes.failure
            assert stack not in failure.message + failure.stack_trace
            assert "Traceback" not in failure.message
