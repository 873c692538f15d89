"""After any stop or move, a session's store holds what plain Strands would have stored."""

import asyncio
import copy
import logging

import boto3
import pytest
from moto.server import ThreadedMotoServer
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import BeforeToolCallEvent
from strands.multiagent import GraphBuilder, Swarm
from strands.session import (
    FileSessionManager,
    RepositorySessionManager,
    S3SessionManager,
    SessionManager,
    SnapshotSessionManager,
)
from strands.storage import LocalFileStorage

from strands_belay import BelayPlugin
from strands_belay.testing import Gate
from tests.endings import contents, result_of, stop_at
from tests.programs.support import Rows, Work, serving, text
from tests.support import assert_valid, blocks, needing_approval, said, unique


class AppendOnly(SessionManager):
    def __init__(self, log):
        self.read, self.append = log.copy, log.append

    def initialize(self, agent, **_):
        agent.messages = copy.deepcopy(self.read())

    def append_message(self, message, agent, **_):
        self.append(copy.deepcopy(message))

    def redact_latest_message(self, redact_message, agent, **_):
        raise AssertionError("This store can only append.")

    def sync_agent(self, agent, **_):
        pass


class WithoutIds(AppendOnly):
    def append_message(self, message, agent, **_):
        self.append(copy.deepcopy({"role": message["role"], "content": message["content"]}))


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL_S3", "http://{}:{}".format(*server.get_host_and_port()))
        session = boto3.Session("key", "secret", region_name="us-east-1")
        session.client("s3").create_bucket(Bucket="sessions")
        yield session
    server.stop()


@pytest.fixture
def manager(request, tmp_path):
    """Makes a manager for the session with the given id, in one store."""
    kind, rows, logs = getattr(request, "param", "file"), Rows(), {}
    boto = request.getfixturevalue("s3") if kind == "s3" else None
    return {
        "file": lambda id: FileSessionManager(id, str(tmp_path)),
        "s3": lambda id: S3SessionManager(id, "sessions", tmp_path.name, boto_session=boto),
        "own": lambda id: RepositorySessionManager(id, rows),
        "snapshot": lambda id: SnapshotSessionManager(id, storage=LocalFileStorage(str(tmp_path))),
        "append": lambda id: AppendOnly(logs.setdefault(id, [])),
        "no ids": lambda id: WithoutIds(logs.setdefault(id, [])),
    }[kind]


def stores(*more):
    return pytest.mark.parametrize("manager", ["file", "own", "snapshot", *more], indirect=True)


def stored(manager, id="belay"):
    """The conversation that plain Strands finds in the store, with repairs turned off."""
    made = manager(id)
    if isinstance(made, RepositorySessionManager):
        return [it.to_message() for it in made.session_repository.list_messages(id, "default")]
    return Work().agent(session_manager=made).messages


def outline(messages):
    """Messages without the ids of their tool uses, which are random."""
    assert_valid(messages)
    return [
        (role, [it.get("text") or [*it] for it in content]) for role, content in contents(messages)
    ]


async def plain(manager, *prompts, **options):
    for prompt in prompts:
        agent = Work().agent(
            uses_tool=True, session_manager=manager("plain"), **copy.deepcopy(options)
        )
        await agent.invoke_async(prompt)
    return outline(stored(manager, "plain"))


@stores("s3", "append", "no ids")
async def test_runs_continue_the_session_and_store_each_message_once(env, manager):
    work = Work()
    agents = {"a": lambda: work.agent(uses_tool=True, session_manager=manager("belay"))}
    async with env.worker(agents, move_after_every_step=True) as belay:
        texts = [(await result_of(await belay.start("a", it))).text for it in "xy"]
    assert (texts, work.effects) == (["agent(x)", "agent(x+y)"], ["x", "x+y"])
    assert outline(stored(manager)) == await plain(manager, "x", "y")


@stores()
async def test_a_conversation_with_a_window_stores_what_plain_strands_does(env, manager):
    def window():
        return {"conversation_manager": SlidingWindowConversationManager(window_size=4)}

    def build():
        return Work().agent(uses_tool=True, session_manager=manager("belay"), **window())

    async with env.worker({"a": build}, move_after_every_step=True) as belay:
        name = unique()
        texts = [
            (await result_of(await belay.start("a", it, conversation=name))).text for it in "xyz"
        ]
    assert texts == ["agent(x)", "agent(x+y)", "agent(y+z)"]
    assert outline(stored(manager)) == await plain(manager, *"xyz", **window())


@stores("s3", "append")
async def test_a_stop_leaves_a_valid_store_and_a_resume_completes_it(env, manager):
    work, gate = Work(), Gate()

    def build():
        return work.agent(
            uses_tool=True, before=lambda asked: [gate], session_manager=manager("belay")
        )

    async with env.worker({"a": build}) as belay:
        await stop_at(run := await belay.start("a", "x"), gate)
        assert_valid(stored(manager))
        assert len(blocks(stored(manager), "toolResult")) == 1
        gate.open()
        assert (await result_of(await run.resume())).text == "agent(x)"
    assert outline(stored(manager)) == await plain(manager, "x")


@stores()
async def test_a_resume_that_moves_replaces_all_that_a_stop_made_up(env, manager):
    work, gate = Work(), Gate()

    def build():
        agent = work.agent(uses_tool=True, session_manager=manager("belay"))
        agent.add_hook(wait, BeforeToolCallEvent)
        return agent

    async def wait(event):
        await gate.wait()

    async with env.worker({"a": build}, move_after_every_step=True) as belay:
        await stop_at(run := await belay.start("a", "x"), gate)
        gate.open()
        await result_of(await run.resume())
    assert outline(stored(manager)) == await plain(manager, "x")


@stores("append")
async def test_a_new_run_follows_a_stop_in_the_middle_of_a_tool(env, manager):
    work, gate = Work(), Gate()

    def build():
        agent = work.agent(uses_tool=True, session_manager=manager("belay"))
        agent.add_hook(wait, BeforeToolCallEvent)
        return agent

    async def wait(event):
        await gate.wait()

    async with env.worker({"a": build}) as belay:
        await stop_at(await belay.start("a", "x"), gate)
        assert_valid(stored(manager))
        gate.open()
        assert (await result_of(await belay.start("a", "y"))).text == "agent(x+y)"
    assert_valid(stored(manager))
    assert said(stored(manager)) == ["x", "y"]


@stores()
async def test_an_approval_leaves_no_question_in_the_store(env, manager):
    def build():
        return needing_approval(
            Work().agent(uses_tool=True, session_manager=manager("belay")), "act"
        )

    async with env.worker({"a": build}) as belay:
        assert (await result_of(await belay.start("a", "x"))).text == "agent(x)"
    assert outline(stored(manager)) == await plain(manager, "x")
    assert (
        text(await Work().agent(session_manager=manager("belay")).invoke_async("y")) == "agent(x+y)"
    )


async def test_a_run_is_not_over_until_the_store_has_its_answer(env):
    class Flaky(Rows):
        failures = 1

        def create_message(self, session_id, agent_id, message, **_):
            if message.message["role"] == "assistant" and self.failures:
                self.failures -= 1
                raise ConnectionError("The store is down.")
            super().create_message(session_id, agent_id, message)

    rows, work = Flaky(), Work()
    agents = {"a": lambda: work.agent(session_manager=RepositorySessionManager("s", rows))}
    async with env.worker(agents) as belay:
        assert (await result_of(await belay.start("a", "x"))).text == "agent(x)"
    assert (len(rows.list_messages("s", "default")), len(work.requests), rows.failures) == (2, 1, 0)


async def test_runs_of_an_object_take_turns_on_its_session(env, manager, caplog):
    with caplog.at_level(logging.WARNING):
        plugin = BelayPlugin({"a": Work().agent(uses_tool=True, session_manager=manager("belay"))})
    assert "all its runs share one session" in caplog.text
    async with env.worker(plugin) as belay:
        await asyncio.gather(*[result_of(await belay.start("a", "x")) for _ in range(2)])
    assert outline(stored(manager)) == await plain(manager, "x", "x")


@stores("append", "no ids")
async def test_a_programs_calls_are_stored_once(env, manager):
    work = Work()

    def program(prompt):
        agent = work.agent(uses_tool=True, session_manager=manager("belay"))
        return [text(agent(it)) for it in "xy"]

    async with serving(env, program) as belay:
        assert (await result_of(await belay.start("program", "go"))).output == [
            "agent(x)",
            "agent(x+y)",
        ]
    assert work.effects == ["x", "x+y"]
    assert outline(stored(manager)) == await plain(manager, "x", "y")


@stores("append")
async def test_a_program_that_is_stopped_in_its_second_call_completes_the_store(env, manager):
    work, gate = Work(), Gate()

    def program(prompt):
        agent = work.agent(
            uses_tool=True,
            before=lambda asked: [gate] * (asked == "x+y"),
            session_manager=manager("belay"),
        )
        return [text(agent(it)) for it in "xy"]

    async with serving(env, program, moves=False) as belay:
        await stop_at(run := await belay.start("program", "go"), gate)
        assert_valid(stored(manager))
        gate.open()
        assert (await result_of(await run.resume())).output == ["agent(x)", "agent(x+y)"]
    assert outline(stored(manager)) == await plain(manager, "x", "y")


def graph(work, session):
    builder = GraphBuilder()
    for name in "ab":
        builder.add_node(work.agent(name, uses_tool=True), name)
    builder.add_edge("a", "b")
    builder.set_max_node_executions(5)
    builder.set_session_manager(session)
    return builder.build()


def swarm(work, session):
    return Swarm([work.agent("a", uses_tool=True)], session_manager=session)


@pytest.mark.parametrize("manager", ["file", "s3"], indirect=True)
@pytest.mark.parametrize("build", [graph, swarm])
async def test_a_graph_or_swarm_stores_its_finished_state(env, manager, build):
    def state(id, made):
        found = manager(id).session_repository.read_multi_agent(id, made.id)
        return found["status"], sorted(found["node_results"]), found["next_nodes_to_execute"]

    work, oracle = Work(), Work()
    await (made := build(oracle, manager("plain"))).invoke_async("x")
    agents = {"a": lambda: build(work, manager("belay"))}
    async with env.worker(agents, move_after_every_step=True) as belay:
        assert (await result_of(await belay.start("a", "x"))).status == "completed"
    assert (state("belay", made), work.effects) == (state("plain", made), oracle.effects)
