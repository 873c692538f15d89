"""The tests run against what users have: a production cluster's limits, and the real packages."""

import asyncio

import pytest
from temporalio.api.workflowservice.v1 import ListWorkflowExecutionsRequest
from temporalio.service import RPCError, RPCStatusCode

from strands_belay.testing import Environment, Server


async def start_and_end(env, id):
    await (await env.client.start_workflow("Unknown", id=id, task_queue="unserved")).terminate()


async def test_the_server_limits_an_id_to_255_bytes(env):
    await start_and_end(env, "語" * 85)
    with pytest.raises(RPCError, match="exceeds"):
        await start_and_end(env, "語" * 85 + "a")


async def test_the_server_refuses_a_burst_of_listings_and_an_option_overrides_a_limit():
    longer_ids = Server(options=["--dynamic-config-value", "limit.maxIDLength=1000"])
    async with Environment(longer_ids) as env:
        await start_and_end(env, "a" * 1000)
        request = ListWorkflowExecutionsRequest(namespace="default")
        # The development server's own limit would let all of these through.
        replies = await asyncio.gather(
            *(env.client.workflow_service.list_workflow_executions(request) for _ in range(90)),
            return_exceptions=True,
        )
    refusals = {reply.status for reply in replies if isinstance(reply, RPCError)}
    assert refusals == {RPCStatusCode.RESOURCE_EXHAUSTED}


def test_strands_tools_is_the_real_package():
    # A pin that conflicts with it makes an installer fall back to release 0.0.1, which is empty.
    from strands_tools import shell

    assert shell.shell.tool_name == "shell"
