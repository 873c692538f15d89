"""After any stop or move, a session's store holds what plain Strands would have stored."""

import asyncio
import copy
import logging

import boto3
import pytest
from moto.server import ThreadedMotoServer
from strands import tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent, MessageAddedEvent
from strands.multiagent import GraphBuilder, Swarm
from strands.session import (
    FileSessionManager,
    RepositorySessionManager,
    S3SessionManager,
    SessionManager,
    SnapshotSessionManager,
)
from strands.storage import LocalFileStorage

from strands_belay import BelayPlugin, UnavailableError
from strands_belay.client import deleting
from strands_belay.contract import names
from strands_belay.testing import Gate, ToolUse
from tests.endings import contents, result_of, stop_at
from tests.programs.support import Rows, Work, serving, text
from tests.support import assert_valid, blocks, needing_approval, said, scripted, unique

WORK = Work()
"""For agents whose requests no test reads. A global spares each attempt a search of the heap."""


class AppendOnly(SessionManager):
    def __init__(self, id, log):
        self.session_id, self.read, self.append = id, log.copy, log.append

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
        "append": lambda id: AppendOnly(id, logs.setdefault(id, [])),
        "no ids": lambda id: WithoutIds(id, logs.setdefault(id, [])),
    }[kind]


def stores(*more):
    return pytest.mark.parametrize("manager", ["snapshot", "file", "own", *more], indirect=True)


def stored(manager, id="belay"):
    """The conversation that plain Strands finds in the store, with repairs turned off."""
    made = manager(id)
    if isinstance(made, RepositorySessionManager):
        rows = [it.to_message() for it in made.session_repository.list_messages(id, "default")]
        return [it for it in rows if it.get("tracking_id") != "belay-removed"]
    return WORK.agent(session_manager=made).messages


def outline(messages):
    """Messages without the ids of their tool uses, which are random."""
    assert_valid(messages)
    return [
        (role, [it.get("text") or [*it] for it in content]) for role, content in contents(messages)
    ]


async def plain(manager, *prompts, **options):
    for prompt in prompts:
        agent = WORK.agent(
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
        return WORK.agent(uses_tool=True, session_manager=manager("belay"), **window())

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


def waiting_before_its_tool(manager, gate):
    def build():
        agent = WORK.agent(uses_tool=True, session_manager=manager("belay"))
        agent.add_hook(wait, BeforeToolCallEvent)
        return agent

    async def wait(event):
        await gate.wait()

    return build


@stores()
async def test_a_resume_that_moves_replaces_all_that_a_stop_made_up(env, manager):
    build = waiting_before_its_tool(manager, gate := Gate())
    async with env.worker({"a": build}, move_after_every_step=True) as belay:
        await stop_at(run := await belay.start("a", "x"), gate)
        gate.open()
        await result_of(await run.resume())
    assert outline(stored(manager)) == await plain(manager, "x")


@stores("append")
async def test_a_new_run_follows_a_stop_in_the_middle_of_a_tool(env, manager):
    build = waiting_before_its_tool(manager, gate := Gate())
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
        return needing_approval(WORK.agent(uses_tool=True, session_manager=manager("belay")), "act")

    async with env.worker({"a": build}) as belay:
        assert (await result_of(await belay.start("a", "x"))).text == "agent(x)"
    assert outline(stored(manager)) == await plain(manager, "x")
    assert (
        text(await WORK.agent(session_manager=manager("belay")).invoke_async("y")) == "agent(x+y)"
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
        plugin = BelayPlugin({"a": WORK.agent(uses_tool=True, session_manager=manager("belay"))})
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


def noting_prompts(manager, id="belay"):
    """A factory of agents that also keep each prompt in their state."""

    def note(event):
        if texts := said([event.message]):
            event.agent.state.set("heard", [*(event.agent.state.get("heard") or []), *texts])

    def build():
        agent = WORK.agent(uses_tool=True, session_manager=manager(id))
        agent.add_hook(note, MessageAddedEvent)
        return agent

    return build


def found_by_plain_strands(manager):
    """The prompts in the messages that a new agent is restored with, and those in its state."""
    agent = WORK.agent(session_manager=manager("belay"))
    assert_valid(agent.messages)
    return said(agent.messages), agent.state.get("heard") or []


def all_that_is_stored(manager, folder):
    rows = getattr(getattr(manager("belay"), "session_repository", None), "rows", "")
    return repr(rows) + "".join(it.read_text() for it in folder.rglob("*.json"))


async def turn(belay, prompt, **options):
    return await result_of(await belay.start("a", prompt, **options))


@stores("s3", "append")
async def test_a_session_belongs_to_the_first_owner_who_uses_it(env, manager):
    work = Work()
    agents = {"a": lambda run: work.agent(session_manager=manager(run.conversation))}
    async with env.worker(agents) as belay:
        ann = belay.as_owner("ann")
        await turn(ann, "my pin", conversation="help")
        for other in (belay.as_owner("bob"), belay):
            run = await other.start("a", "hello", conversation="help")
            result = await result_of(run)
            assert result.status == "failed" and "'help' belongs to another owner" in result.error
            assert said(await run.messages()) == ["hello"]
        assert (await turn(ann, "again", conversation="help")).text == "agent(my pin+again)"
    assert len(work.requests) == 2 and said(stored(manager, "help")) == ["my pin", "again"]


@pytest.mark.parametrize("manager", ["append"], indirect=True)
async def test_a_claim_that_temporal_keeps_never_expires(env, manager):
    async with env.worker({"a": lambda: WORK.agent(session_manager=manager("belay"))}) as belay:
        await turn(belay.as_owner("ann"), "my pin")
    id = names.session_claim_id(belay.task_queue, "AppendOnly", "belay")
    claim = await env.client.get_workflow_handle(id).describe()
    times = claim.raw_description.workflow_extended_info
    assert claim.close_time is None
    # For no expiry, Temporal leaves the time out or gives the year 1.
    assert times.execution_expiration_time.seconds <= 0 and times.run_expiration_time.seconds <= 0


@pytest.mark.parametrize("manager", ["snapshot", "append"], indirect=True)
async def test_of_owners_who_come_at_once_only_one_gets_a_session(env, manager):
    async with env.worker({"a": lambda: WORK.agent(session_manager=manager("belay"))}) as belay:
        results = await asyncio.gather(*(turn(belay.as_owner(it), it) for it in "abcd"))
    assert sorted(it.status for it in results) == ["completed", "failed", "failed", "failed"]


async def test_owners_with_stores_of_their_own_can_use_one_id(env, tmp_path):
    def build(run):
        storage = LocalFileStorage(str(tmp_path / run.owner))
        return WORK.agent(session_manager=SnapshotSessionManager("main", storage=storage))

    async with env.worker({"a": build}) as belay:
        texts = [(await turn(belay.as_owner(it), it)).text for it in "ab"]
    assert texts == ["agent(a)", "agent(b)"]


async def test_a_sub_agents_session_is_checked_before_any_model_is_called(env, manager):
    work = Work()

    def build():
        helper = work.agent("b", session_manager=manager("belay"))
        return work.agent("a", tools=[helper.as_tool(preserve_context=True)])

    async with env.worker({"a": build}) as belay:
        statuses = [(await turn(belay.as_owner(it), it)).status for it in ("ann", "bob")]
    assert (statuses, len(work.requests)) == (["completed", "failed"], 1)


async def test_the_session_of_an_agent_that_a_tool_builds_is_kept_to_its_owner(env, manager):
    @tool
    def ask() -> str:
        """Ask a helper."""
        return text(WORK.agent(session_manager=manager("belay"))("pin"))

    async with env.worker({"a": scripted(ToolUse("ask"), "Done.", tools=[ask])}) as belay:
        results = [await turn(belay.as_owner(it), "x") for it in ("ann", "bob")]
    assert [it.status for it in results] == ["completed", "failed"]
    assert "another owner" in results[1].error and said(stored(manager)) == ["pin"]


@stores()
@pytest.mark.parametrize(("place", "moves"), [(0, False), (0, True), (1, False), (1, True)])
async def test_the_store_follows_an_edit(env, manager, tmp_path, place, moves):
    build, name = noting_prompts(manager), unique()
    async with env.worker({"a": build}, move_after_every_step=moves) as belay:
        prompts = ["kept"] * place + ["secret-1", "secret-2"]
        old = [await turn(belay, it, conversation=name) for it in prompts]
        edit = await turn(belay, "secret-3", conversation=name, replace=old[place].id)
        again = await turn(belay, "edited", conversation=name, replace=edit.id)
    expected = [*["kept"] * place, "edited"]
    assert again.text == f"agent({'+'.join(expected)})"
    assert found_by_plain_strands(manager) == (expected, expected)
    assert "secret" not in all_that_is_stored(manager, tmp_path)


@stores("s3")
async def test_an_edit_and_a_delete_keep_what_the_session_had_before(env, manager, tmp_path):
    build, name = noting_prompts(manager), unique()
    await build().invoke_async("earlier")
    async with env.worker({"a": build}) as belay:
        first = await turn(belay, "secret-1", conversation=name)
        edit = await turn(belay, "secret-2", conversation=name, replace=first.id)
        assert edit.text == "agent(earlier+secret-2)"
        await turn(belay, "secret-3", conversation=name)
        await belay.conversation(name).delete()
        assert found_by_plain_strands(manager) == (["earlier"], ["earlier"])
        assert "secret" not in all_that_is_stored(manager, tmp_path)
        assert (await turn(belay, "new", conversation=name)).text == "agent(earlier+new)"
    assert found_by_plain_strands(manager) == (["earlier", "new"], ["earlier", "new"])


@stores()
async def test_a_delete_spares_other_conversations_in_the_session(env, manager, tmp_path):
    async with env.worker({"a": noting_prompts(manager)}) as belay:
        for name in ("one", "two", "three"):
            await turn(belay, f"said-{name}", conversation=name)
        await belay.conversation("three").delete()
        assert found_by_plain_strands(manager)[0] == ["said-one", "said-two"]
        await belay.conversation("one").delete()
        assert "said-two" in found_by_plain_strands(manager)[0]
        await belay.conversation("two").delete()
    assert found_by_plain_strands(manager) == ([], [])
    assert "said-" not in all_that_is_stored(manager, tmp_path)


async def test_an_edit_removes_the_immutable_snapshots_of_the_turns_that_it_drops(env, tmp_path):
    def manager(id):
        storage = LocalFileStorage(str(tmp_path))
        return SnapshotSessionManager(id, storage=storage, snapshot_trigger=lambda **_: True)

    async with env.worker({"a": noting_prompts(manager)}) as belay:
        old = [await turn(belay, it, conversation="c") for it in ("kept", "secret")]
        await turn(belay, "edited", conversation="c", replace=old[1].id)
    assert len(list(tmp_path.rglob("immutable_history/*"))) == 2
    assert "secret" not in all_that_is_stored(manager, tmp_path)


@stores()
async def test_the_store_follows_an_edit_of_a_programs_turn(env, manager):
    def program(prompt):
        return text(noting_prompts(manager)()(prompt))

    async with serving(env, program) as belay:
        old = [await result_of(await belay.start("program", it, conversation="c")) for it in "xy"]
        edit = await belay.start("program", "z", conversation="c", replace=old[1].id)
        assert (await result_of(edit)).text == "agent(x+z)"
    assert found_by_plain_strands(manager) == (["x", "z"], ["x", "z"])


@pytest.mark.parametrize("manager", ["snapshot", "file"], indirect=True)
async def test_a_delete_clears_a_graphs_session(env, manager, tmp_path):
    async with env.worker({"a": lambda: graph(Work(), manager("belay"))}) as belay:
        await turn(belay, "secret", conversation="c")
        assert "secret" in all_that_is_stored(manager, tmp_path)
        await belay.conversation("c").delete()
    assert "secret" not in all_that_is_stored(manager, tmp_path)


async def test_a_delete_with_no_worker_says_so_and_the_next_worker_clears_the_session(
    env, manager, monkeypatch
):
    agents, queue = {"a": noting_prompts(manager)}, unique()
    async with env.worker(agents, task_queue=queue) as belay:
        await turn(belay, "secret", conversation="c")
    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="no worker has"):
        patch.setattr(deleting, "SESSION_SECONDS", 0)
        await belay.conversation("c").delete()
    async with env.worker(agents, task_queue=queue) as belay:
        await belay.conversation("c").delete()
    assert found_by_plain_strands(manager) == ([], [])


@stores("append")
async def test_a_fork_leaves_the_store_alone(env, manager):
    async with env.worker({"a": noting_prompts(manager)}, move_after_every_step=True) as belay:
        await result_of(run := await belay.start("a", "x", conversation="c"))
        before = stored(manager)
        assert (await result_of(await run.resume("y", fork=True))).text == "agent(x+y)"
        assert (await result_of(await run.resume(from_step=1))).text == "agent(x)"
    assert stored(manager) == before


@stores("append")
@pytest.mark.parametrize("moves", [False, True])
async def test_a_message_is_stored_as_it_was_before_later_hooks(env, manager, moves):
    def build(id):
        agent = WORK.agent(uses_tool=True, session_manager=manager(id))
        agent.add_hook(amend, BeforeToolCallEvent)
        agent.add_hook(amend, AfterToolCallEvent)
        return agent

    def amend(event):
        event.agent.messages[-1]["content"].append({"text": type(event).__name__})

    await build("plain").invoke_async("x")
    async with env.worker({"a": lambda: build("belay")}, move_after_every_step=moves) as belay:
        await turn(belay, "x")
    assert outline(stored(manager)) == outline(stored(manager, "plain"))


@stores("s3")
async def test_a_resumed_turn_that_a_tool_ends_leaves_no_made_up_reply(env, manager):
    gate = Gate()

    def build(id):
        agent = WORK.agent(uses_tool=True, session_manager=manager(id))
        agent.add_hook(end_the_turn, BeforeToolCallEvent)
        return agent

    async def end_the_turn(event):
        await gate.wait()
        event.invocation_state.setdefault("request_state", {})["stop_event_loop"] = True

    def shape(id):
        return [(it["role"], [[*block] for block in it["content"]]) for it in stored(manager, id)]

    async with env.worker({"a": lambda: build("belay")}) as belay:
        await stop_at(run := await belay.start("a", "x"), gate)
        gate.open()
        await result_of(await run.resume())
        await build("plain").invoke_async("x")
        assert shape("belay") == shape("plain") and len(shape("plain")) == 3
        if repository := getattr(manager("belay"), "session_repository", None):
            assert len(repository.list_messages("belay", "default")) == 3
        await turn(belay, "y")
        await build("plain").invoke_async("y")
    assert shape("belay") == shape("plain")
