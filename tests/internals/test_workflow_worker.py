"""Temporal's worker takes the codec that it is given, and tells of each workflow instance."""

from temporalio.worker import Worker

from strands_belay.contract import names
from strands_belay.engine.internals.workflow_worker import intercept_workflows
from strands_belay.workflows.catalog import BelayResumed
from tests.converters import Scrambler
from tests.support import unique


async def test_workflows_get_the_codec_and_the_client_keeps_its_own(env):
    queue, before, instances = unique(), env.client.data_converter, []
    worker = Worker(env.client, task_queue=queue, workflows=[BelayResumed])
    intercept_workflows(worker, Scrambler(), instances.append)
    async with worker:
        handle = await env.client.start_workflow(names.RESUMED_WORKFLOW, id=queue, task_queue=queue)
        *_, last = [it async for it in handle.fetch_history_events(wait_new_event=True)]
    [result] = last.workflow_execution_completed_event_attributes.result.payloads
    assert result.metadata["encoding"] == b"scrambled"
    assert [instance.get_info().workflow_id for instance in instances] == [queue]
    assert worker.client.data_converter is before
