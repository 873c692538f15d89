"""`as_owner`: names of one's own, what inherits an owner, and what the operator sees."""

import pytest
from strands import Agent
from temporalio.client import WorkflowFailureError

from strands_belay import Belay, BelayPlugin, InvalidRequestError, NotFoundError
from strands_belay.contract import names, owners
from strands_belay.testing import ScriptedModel, ToolUse
from strands_belay.tools import background_tools
from tests.conversations.support import listed, prompts_of, recalling, say
from tests.pipelines.workflows import Fan
from tests.support import all_events, eventually, next_event, scripted, unique


def whose(run):
    return Agent(model=ScriptedModel(f"For {run.owner}."))


async def rows_of(belay, count):
    async def rows():
        return found if len(found := [row async for row in belay.list()]) == count else None

    return await eventually(rows)


async def test_owners_with_like_names_share_no_id_and_no_conversation(env):
    id = unique()
    alike = ["ann", "Ann", "ann ", "ann:", "änn", "' OR 1=1 --", "%", owners.prefix("ann")]
    async with env.worker({"a": recalling()}) as operator:
        clients = [operator, *map(operator.as_owner, alike)]
        for number, belay in enumerate(clients):
            result = await say(belay, f"n{number}", id=id)
            assert (result.id, result.text) == (id, f"n{number}")
        rows = await rows_of(operator, len(clients))
        for number, belay in enumerate(clients[1:], 1):
            assert await prompts_of(belay) == [f"n{number}"]
            [row] = await rows_of(belay, 1)
            assert (row.id, row.conversation, row.owner) == (id, "c", belay.owner)
            assert list(await listed(belay, 1)) == ["c"]
        for row in rows:
            assert (await operator.get(row.id).progress()).owner == row.owner
        with pytest.raises(NotFoundError):
            await operator.as_owner("bob").get(id).result()


async def test_children_background_runs_and_resumes_inherit_the_owner(env):
    start = ToolUse("start_run", agent_name="leaf", prompt="go")
    boss = scripted(start, "Started.", tools=background_tools(["leaf"]))
    async with env.worker(BelayPlugin({"leaf": whose, "boss": boss}, pipelines=[Fan])) as operator:
        ann, bob = operator.as_owner("ann"), operator.as_owner("bob")
        assert (await say(operator, "go", None, "leaf")).text == "For None."
        runs = [await ann.start("fan", "1"), await ann.start("boss", "go")]
        children = [(await next_event(run, "child_started")).child.id for run in runs]
        for id in children:
            assert (await ann.get(id).result()).text == "For ann."
            with pytest.raises(NotFoundError):
                await bob.get(id).result()
        child = ann.get(children[0])
        for run, fork in ((child, True), (operator.get(child.workflow_id), False)):
            assert (await (await run.resume("more", fork=fork)).result()).text == "For ann."
        await rows_of(ann, 6)
        for run in runs:
            assert "belay-owner" not in str([await all_events(run), await run.progress()])


async def test_a_missing_owner_is_never_taken_for_the_operator(env):
    belay = Belay(env.client)
    for owner in (None, "", 17, "a\nb"):
        with pytest.raises(InvalidRequestError, match="Invalid owner"):
            belay.as_owner(owner)
    with pytest.raises(InvalidRequestError, match="cannot act for another"):
        belay.as_owner("ann").as_owner("bob")


async def test_a_run_cannot_straddle_two_owners(env):
    hers = owners.qualify("ann", "c")
    async with env.worker({"a": recalling()}) as operator:
        await say(operator.as_owner("ann"), "a")
        with pytest.raises(InvalidRequestError, match="does not belong"):
            await operator.start("a", "x", conversation=hers)
        with pytest.raises(InvalidRequestError, match="use as_owner"):
            await operator.conversation(owners.qualify("ann", "new")).create()
        request = {"agent": "a", "prompt": "x", "owner": "bob", "conversation": hers}
        with pytest.raises(WorkflowFailureError) as failure:
            await env.client.execute_workflow(
                names.RUN_WORKFLOW,
                request,
                id=owners.qualify("bob", unique()),
                task_queue=operator.task_queue,
            )
        assert "does not belong" in str(failure.value.cause)
        assert await prompts_of(operator, hers) == ["a"]


async def test_an_owners_listing_reads_only_that_owners_rows(env, monkeypatch):
    operator = Belay(env.client, task_queue=unique())
    await operator.as_owner("ann").start("a", "go", conversation="c")
    for number in range(10):
        await operator.as_owner("bob").start("a", "go", conversation=f"c{number}")
    await rows_of(operator, 11)
    await listed(operator, 11)
    service, sizes = env.client.workflow_service, []
    list_executions = service.list_workflow_executions

    async def counting(*arguments, **options):
        response = await list_executions(*arguments, **options)
        sizes.append(len(response.executions))
        return response

    monkeypatch.setattr(service, "list_workflow_executions", counting)
    await rows_of(operator.as_owner("ann"), 1)
    await listed(operator.as_owner("ann"), 1)
    assert sizes == [1, 1]
