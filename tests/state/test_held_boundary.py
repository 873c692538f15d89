"""What runs share, what did not change and what is secret never enter a history."""

import functools
import itertools
import threading
from types import SimpleNamespace

import pytest
from pydantic import SecretStr
from strands import Agent, ToolContext, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.hooks import BeforeInvocationEvent

from strands_belay import AgentSpec, BelayPlugin
from strands_belay.engine.state.held import ownership, record, watch
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import result_of
from tests.state.test_held_data import all_results, calling, moved
from tests.support import said, stored_bytes, unique

CACHE = {}
BY_TENANT = {"all": {"cache": {}}}


@functools.cache
def cache_of(test):
    return {}


class Service:
    cache = {}  # noqa: RUF012


class Client:
    def __init__(self):
        self.cache = {}

    def close(self): ...


BY_TENANT["all"]["service"] = SimpleNamespace(client=Client())


class Looking:
    def __init__(self, find, is_found_late):
        self.find, self.looks, self.service = find, 0, BY_TENANT["all"]["service"]
        self.cache = None if is_found_late else find()

    @tool
    def look(self) -> str:
        """Look something up."""
        self.cache = self.find()
        self.cache[f"private-{len(self.cache)}"] = self.looks = self.looks + 1
        return f"{self.looks} {len(self.cache)}"


@pytest.fixture(autouse=True)
def nothing_is_known_to_be_shared():
    ownership._found_shared.clear()


WAYS = {
    "global": lambda: CACHE,
    "inside a global": lambda: BY_TENANT["all"]["cache"],
    "inside a client": lambda: BY_TENANT["all"]["service"].client.cache,
    "cached call": lambda: cache_of("ways"),
    "class": lambda: Service.cache,
}


@pytest.mark.parametrize("is_found_late", [False, True], ids=["at the start", "in the run"])
@pytest.mark.parametrize("way", WAYS)
async def test_a_shared_object_is_neither_recorded_nor_restored(env, way, is_found_late):
    def build():
        return calling("look", "look", tools=[Looking(WAYS[way], is_found_late).look])

    WAYS[way]().clear()
    async with env.worker({"a": build}, move_after_every_step=True) as belay:
        for expected in ("1 1 | 2 2", "1 3 | 2 4"):
            assert (await result_of(run := await belay.start("a", "go"))).text == expected
            assert b"private-" not in await stored_bytes(env, run.id)


async def test_an_agent_object_shares_what_something_else_refers_to_and_copies_the_rest(env):
    shared = {}
    agent = calling("look", "look", tools=[Looking(lambda: shared, False).look])
    async with env.worker({"a": agent}, move_after_every_step=True) as belay:
        for expected in ("1 1 | 2 2", "1 3 | 2 4"):
            assert (await result_of(run := await belay.start("a", "go"))).text == expected
            assert b"private-" not in await stored_bytes(env, run.id)


async def test_a_programs_call_neither_records_nor_replays_a_change_to_a_shared_object(env):
    def program(prompt):
        looking = Looking(WAYS["inside a global"], False)
        calling("look", tools=[looking.look])("a")
        return str(calling("look", tools=[looking.look])("b")).strip()

    WAYS["inside a global"]().clear()
    plugin = BelayPlugin(programs={"p": program})
    async with env.worker(plugin, move_after_every_step=True) as belay:
        assert (await result_of(run := await belay.start("p", "go"))).text == "2 2"
    assert b"private-" not in await stored_bytes(env, run.id)


class Account:
    def __init__(self):
        self.settings = {"password": "unchanged-1", "calls": 0}
        self.lines, self.key = ["unchanged-2"], SecretStr("secret-1")
        self.token = self.renewed = self.state = None

    def register_hooks(self, registry):
        registry.add_callback(BeforeInvocationEvent, self.begin)

    def begin(self, event):
        self.token, self.state = event.invocation_state["auth"]["token"], event.invocation_state

    @tool
    def use(self) -> str:
        """Use the account."""
        self.settings["calls"] += 1
        self.lines.append([self.key, self.token])
        self.renewed = SecretStr("secret-2")
        key, token = self.lines[1]
        return f"{len(self.lines)} {len(key.get_secret_value())} {len(token)} {len(self.token)}"


async def test_secrets_and_unchanged_values_stay_out_of_the_history(env):
    def build():
        return calling("use", "use", hooks=[it := Account()], tools=[it.use])

    spec = AgentSpec(build, invocation_state=lambda run: {"auth": {"token": "secret-33"}})
    async with env.worker({"a": spec}, move_after_every_step=True) as belay:
        result = await result_of(run := await belay.start("a", "go"))
    assert (result.text, result.not_restored) == ("2 8 9 9 | 3 8 9 9", ["Account.renewed"])
    stored = await stored_bytes(env, run.id)
    assert b"secret-" not in stored and b"unchanged-" not in stored


async def test_a_models_argument_is_kept_though_it_equals_a_text_in_invocation_state(env):
    def build():
        searched = []

        @tool
        def search(city: str) -> str:
            """Search."""
            searched.append(city)
            return " ".join(searched)

        def reply(messages):
            [block] = messages[-1]["content"]
            return ToolUse("search", city=block["text"]) if "text" in block else str(block)

        manager = SlidingWindowConversationManager(window_size=0)
        return Agent(model=ScriptedModel(reply), tools=[search], conversation_manager=manager)

    name, cities = unique(), ["Paris", "Rome", "Paris", "Oslo"]
    spec = AgentSpec(build, invocation_state=lambda run: {"city": run.context})
    async with env.worker({"a": spec}, move_after_every_step=True) as belay:
        for city, given in zip(cities, ["Paris", "Paris", "Rome", "Oslo"], strict=True):
            result = await result_of(await belay.start("a", city, context=given, conversation=name))
            assert result.not_restored == []
    assert " ".join(cities) in result.text


@tool(context=True)
def escalate(tool_context: ToolContext) -> str:
    """Use the large model."""
    params = {"temperature": 1, "extra_headers": {"Authorization": "secret-1"}}
    tool_context.agent.model.update_config(
        model_id="large", max_tokens=9, api_key="secret-2", params=params
    )
    return "done"


@pytest.mark.parametrize("as_an_object", [False, True], ids=["factory", "agent object"])
async def test_a_models_configuration_is_the_runs_own_and_its_credentials_are_not_stored(
    env, as_an_object
):
    def reply(messages):
        config = model.get_config()
        asks = said(messages) == ["hard"] and len(messages) == 1
        return ToolUse("escalate") if asks else f"{config['model_id']} {config.get('max_tokens')}"

    def build():
        return Agent(model=model, tools=[escalate])

    model = ScriptedModel(reply)
    async with env.worker(
        {"a": build() if as_an_object else build}, move_after_every_step=True
    ) as belay:
        hard = await result_of(run := await belay.start("a", "hard"))
        easy = await result_of(await belay.start("a", "easy"))
    assert (hard.text, easy.text) == ("large 9", "scripted None")
    assert [it.rpartition("[")[2] for it in hard.not_restored] == ["'api_key']", "'params']"]
    assert b"secret-" not in await stored_bytes(env, run.id)


class Awkward:
    def __init__(self):
        self.calls, self.numbers, self.table = 0, itertools.count(), list(range(9000))
        self.large = self.thread = None
        self.chain = functools.reduce(lambda inner, _: [inner], range(1500), [])

    @tool
    def change(self) -> str:
        """Change what cannot be recorded."""
        self.calls += 1
        self.large, self.thread = "x" * record.MAX_BYTES, threading.Thread()
        next(self.numbers)
        for _ in range(1500):
            self.chain = [self.chain]
        return str(self.calls)


async def test_what_cannot_be_recorded_is_named_only_if_a_move_drops_it(env, monkeypatch):
    def build():
        return calling("change", "change", tools=[Awkward().change])

    monkeypatch.setattr(watch, "MAX_ITEMS", 8900)
    result = await moved(env, build)
    names = [f"Awkward.{name}" for name in ("large", "numbers", "table", "thread")]
    assert (result.text, sorted(result.not_restored)) == ("1 | 2", names)
    async with env.worker({"a": build}) as belay:
        assert (await result_of(await belay.start("a", "go"))).not_restored == []


async def test_a_change_that_a_deploy_has_no_place_for_is_named(env):
    class Basket:
        def __init__(self, items):
            self.items = items

        @tool
        def add(self) -> str:
            """Add."""
            self.items += ["rope"] if isinstance(self.items, list) else ""
            return "added"

    name, results = unique(), []
    for empty in (list, str):
        model = ScriptedModel(ToolUse("add"), all_results)
        plugin = BelayPlugin({"a": lambda: Agent(model=model, tools=[Basket(empty()).add])})  # noqa: B023
        async with env.worker(plugin, task_queue=name) as belay:
            results.append(await result_of(await belay.start("a", "go", conversation=name)))
    assert [(it.status, it.not_restored) for it in results] == [
        ("completed", []),
        ("completed", ["Basket.items"]),
    ]


async def test_a_list_that_grows_is_stored_about_once(env):
    def build():
        pages = []

        @tool
        def read() -> str:
            """Read a page."""
            pages.append({"text": f"page-{len(pages)}." + "x" * 2000})
            return "read"

        return calling(*["read"] * 10, tools=[read])

    async with env.worker({"a": build}) as belay:
        await result_of(run := await belay.start("a", "go"))
    assert (await stored_bytes(env, run.id)).count(b"page-0.") == 1
