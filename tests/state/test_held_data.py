"""What a run changes in the data that its agents hold comes back after a move."""

import asyncio
import datetime
import decimal
import enum
import functools
import random
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, PrivateAttr
from strands import Agent, ToolContext, tool
from strands.hooks import BeforeInvocationEvent, BeforeModelCallEvent, BeforeToolCallEvent
from strands.vended_plugins.goal import GoalLoop

from strands_belay import BelayPlugin
from strands_belay.engine.state.held.ownership import Survey
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import chain, in_plain_strands, result_of
from tests.support import needing_approval, result_texts, said, unique

tenant = ContextVar("tenant", default="nobody")
model_calls = ContextVar("model_calls", default=0)
Point = namedtuple("Point", "x y")


class Size(enum.Enum):
    SMALL = 1


@dataclass
class Notes:
    lines: list = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Label:
    text: str


class Order(BaseModel):
    items: list[str] = []
    _tries: int = PrivateAttr(0)


class Cart(list):
    owner = None


def all_results(messages):
    return " | ".join(result_texts(messages))


def calling(*names, **options):
    """An agent that calls these tools in turn, and then says all their results."""
    model = ScriptedModel(*(ToolUse(name) for name in names), all_results)
    return Agent(model=model, callback_handler=None, **options)


async def moved(env, agent, **options):
    async with env.worker({"a": agent}, move_after_every_step=True) as belay:
        result = await result_of(await belay.start("a", "go", **options))
    assert result.status == "completed", result.error_stack
    return result


async def assert_as_in_plain_strands(env, build, given=None):
    expected = str(await in_plain_strands(build())).strip()
    result = await moved(env, given or build)
    assert (result.text.strip(), result.not_restored) == (expected, [])
    return expected


class Everything:
    def __init__(self):
        self.count, self.notes, self.order, self.cart = 0, Notes(), Order(), Cart()
        self.same_lines, self.gone = self.notes.lines, "here"
        self.queue, self.recent = deque([1, 2, 3], maxlen=3), OrderedDict(a=1, b=2, c=3)
        self.groups, self.tally, self.seen = defaultdict(list), Counter(), {"x"}
        self.dice, self.todo, self.done = random.Random(7), ["a", "b", "c", "d"], []
        self.made = []

    @property
    def raising(self):
        raise RuntimeError("Nothing may read this.")

    @tool
    def change(self) -> str:
        """Change everything."""
        self.count = n = self.count + 1
        self.notes.lines.append((n, 1.0, True, b"\xff", 2**70))
        self.order.items.append(f"item {n}")
        self.order._tries += 1
        self.cart.append(Label(str(n)))
        self.cart.owner = Point(n, Size.SMALL)
        self.queue.append(datetime.date(2026, 1, n))
        self.recent.move_to_end(next(iter(self.recent)))
        self.groups[n % 2].append(decimal.Decimal(n))
        self.tally["calls"] += 1
        self.seen ^= {"x", str(n)}
        self.done.insert(0, self.todo.pop())
        vars(self).pop("gone", None)
        for earlier in self.made:
            earlier.order.items.append("later")
            assert earlier.itself is earlier and earlier.lines is self.same_lines
        new = SimpleNamespace(order=Order(), lines=self.notes.lines, labels={Label("a")})
        new.itself, new.lock, new.cart = new, threading.Lock(), Cart([deque([n], 2)])
        self.made.append(new)
        shown = {k: v for k, v in vars(self).items() if k not in ("dice", "made", "seen")}
        made = [(it.order, it.labels, it.cart, type(it.cart)) for it in self.made]
        more = sorted(self.seen), self.cart.owner, self.order._tries, self.dice.random()
        return f"{shown} {made} {more}"


@pytest.mark.parametrize("as_an_object", [False, True], ids=["factory", "agent object"])
async def test_a_tool_object_keeps_every_kind_of_data_and_its_aliases(env, as_an_object):
    def build():
        return calling("change", "change", "change", tools=[Everything().change])

    await assert_as_in_plain_strands(env, build, build() if as_an_object else None)


class AtMostTwo:
    def __init__(self):
        self.sends = 0

    def register_hooks(self, registry):
        registry.add_callback(BeforeToolCallEvent, self.count)

    def count(self, event):
        self.sends += event.tool_use["name"] == "send"
        event.cancel_tool = self.sends > 2 and "Two is the limit."


@tool
def send() -> str:
    """Send."""
    return "sent"


@tool
def ask() -> str:
    """Ask."""
    return "asked"


@pytest.mark.parametrize("keep_alive", [0, 60], ids=["moved", "kept alive"])
async def test_a_hook_keeps_its_count_through_an_approval(env, keep_alive):
    def build():
        agent = calling("send", "send", "ask", "send", tools=[send, ask], hooks=[AtMostTwo()])
        return needing_approval(agent, "ask")

    plugin = BelayPlugin({"a": build}, keep_alive=datetime.timedelta(seconds=keep_alive))
    async with env.worker(plugin) as belay:
        result = await result_of(await belay.start("a", "go"))
    assert result.text == "sent | sent | asked | Two is the limit."


def counter():
    calls = 0

    @tool
    def count(history=[]) -> str:  # noqa: B006
        """Count."""
        nonlocal calls
        calls += 1
        return f"call {calls}"

    return count


async def test_a_closure_counts_on_through_turns_and_each_conversation_has_its_own(env):
    def build():
        def reply(messages):
            return result_texts(messages)[-1] if len(messages) % 4 == 3 else ToolUse("count")

        return Agent(model=ScriptedModel(reply), tools=[counter()])

    one, other = unique(), unique()
    async with env.worker({"factory": build, "object": build()}) as belay:
        for kind in ("factory", "object"):
            texts = [
                (await result_of(await belay.start(kind, "go", conversation=name + kind))).text
                for name in (one, other, one)
            ]
            assert texts == ["call 1", "call 1", "call 2"]


async def test_a_factory_that_is_a_generator_has_its_locals_recorded(env):
    @contextmanager
    def build():
        limit = AtMostTwo()
        yield calling("send", "send", "send", tools=[send], hooks=[limit])

    assert (await moved(env, build)).text == "sent | sent | Two is the limit."


@pytest.mark.parametrize("as_an_object", [False, True], ids=["factory", "graph object"])
async def test_the_nodes_of_a_graph_go_on_sharing_one_object(env, as_an_object):
    def build():
        board = []

        def writer(name):
            @tool
            def write() -> str:
                """Write on the board."""
                board.append(name)
                return str(board)

            return calling("write", "write", tools=[write])

        return chain(a=writer("a"), b=writer("b"))

    given = build() if as_an_object else build
    for _ in range(2):
        assert (await moved(env, given)).text == "['a', 'a', 'b'] | ['a', 'a', 'b', 'b']"


class Counting(Agent):
    def __init__(self):
        model = ScriptedModel(ToolUse("look"), ToolUse("look"), all_results)
        super().__init__(model=model, tools=[self.look])
        self.invocations, self.looks = 0, 0

    @tool
    def look(self) -> str:
        """Look."""
        self.looks += 1
        return f"{self.invocations} {self.looks}"

    async def stream_async(self, prompt=None, **options):
        self.invocations += 1
        async for event in super().stream_async(prompt, **options):
            yield event


async def test_a_subclass_whose_own_code_runs_again_does_not_count_twice(env):
    assert await assert_as_in_plain_strands(env, Counting) == "1 1 | 1 2"


async def test_a_tool_that_another_tool_defines_is_still_there(env):
    def build():
        @tool
        def prepared() -> str:
            """The factory defines this one."""
            return "prepared"

        @tool(context=True)
        def load(tool_context: ToolContext) -> str:
            """Load more tools."""
            uses = []

            @tool
            def made(sizes: list[int] | None = None, unit: str = "cm") -> str:
                """This call defines this one."""
                uses.append(unit)
                return str(uses)

            for new in (prepared, made):
                tool_context.agent.tool_registry.register_tool(new)
            return "loaded"

        return calling("load", "made", "prepared", "made", tools=[load])

    await assert_as_in_plain_strands(env, build)


async def test_a_hook_that_a_tool_adds_is_still_there(env):
    @tool(context=True)
    def limit(tool_context: ToolContext) -> str:
        """Limit what is sent from here on."""
        tool_context.agent.hooks.add_hook(AtMostTwo())
        return "limited"

    def build():
        return calling("limit", "send", "send", "send", tools=[limit, send])

    assert (await assert_as_in_plain_strands(env, build)).endswith("sent | Two is the limit.")


async def test_context_variables_come_back_and_their_hook_fires_once(env):
    audited = []

    def enter(event: BeforeInvocationEvent):
        audited.append(1)
        tenant.set("acme")

    def count(event: BeforeModelCallEvent):
        model_calls.set(model_calls.get() + 1)

    @tool
    async def who() -> str:
        """Name the tenant."""
        return f"{tenant.get()} {model_calls.get()}"

    result = await moved(env, lambda: calling("who", "who", tools=[who], hooks=[enter, count]))
    assert (result.text, audited) == ("acme 1 | acme 2", [1])


@pytest.mark.parametrize("is_changed", [False, True])
async def test_data_in_a_context_variable_is_named_if_its_hook_does_not_give_it_back(
    env, is_changed
):
    def enter(event: BeforeInvocationEvent):
        tenant.set({"name": "acme", "orders": [], "api_key": unique("key")})

    @tool
    async def order() -> str:
        """Order."""
        tenant.get()["orders"] += ["tea"] * is_changed
        return tenant.get()["name"]

    result = await moved(env, lambda: calling("order", "order", tools=[order], hooks=[enter]))
    assert (result.text, result.not_restored) == (
        "acme | acme",
        [f"{__name__}:tenant"] * is_changed,
    )


async def test_a_hook_that_connects_fires_again_and_its_count_does_not_rise(env):
    class Connecting:
        def __init__(self):
            self.connection, self.invocations, self.uses = None, 0, 0

        def register_hooks(self, registry):
            registry.add_callback(BeforeInvocationEvent, self.connect)

        def connect(self, event):
            self.connection, self.uses = threading.Event(), 0
            self.invocations += 1

        @tool
        def use(self) -> str:
            """Use the connection."""
            self.uses += 1
            return f"{self.connection.is_set()} {self.invocations} {self.uses}"

    def build():
        return calling("use", "use", hooks=[it := Connecting()], tools=[it.use])

    assert await assert_as_in_plain_strands(env, build) == "False 1 1 | False 1 2"


async def test_a_goal_loop_keeps_its_attempts(env):
    def build():
        model = ScriptedModel(lambda it: ToolUse("send") if len(it) % 4 == 1 else f"Try {len(it)}.")
        goal = GoalLoop(lambda response, agent: False, max_attempts=3)
        return Agent(model=model, tools=[send], plugins=[goal])

    assert await assert_as_in_plain_strands(env, build) == "Try 11."


def hearing():
    return Agent(model=ScriptedModel(lambda it: "+".join(said(it))), callback_handler=None)


async def test_a_helper_that_the_factory_built_keeps_its_messages(env):
    def build():
        helper = hearing()

        @tool
        def consult() -> str:
            """Consult the helper."""
            return str(helper("q")).strip()

        return calling("consult", "consult", tools=[consult])

    assert await assert_as_in_plain_strands(env, build) == "q | q+q"


async def test_a_programs_replayed_calls_change_its_variables_again(env):
    def program(prompt):
        rows = []

        @tool
        def note() -> str:
            """Add a row."""
            rows.append(len(rows))
            return "noted"

        for name in "ab":
            calling("note", "note", tools=[note])(name)
            rows.append(name)
        return str(rows)

    async with env.worker(
        BelayPlugin(programs={"p": program}), move_after_every_step=True
    ) as belay:
        result = await result_of(await belay.start("p", "go"))
    assert (result.text, result.not_restored) == ("[0, 1, 'a', 3, 4, 'b']", [])


async def test_calls_that_overlap_and_fill_one_list_add_each_row_once(env):
    async def program(prompt):
        rows = []

        def filler(name):
            @tool
            async def note() -> str:
                """Add a row."""
                rows.append(name)
                return "noted"

            return calling("note", "note", tools=[note])

        await asyncio.gather(*(filler(name).invoke_async(name) for name in "abc"))
        await filler("d").invoke_async("d")
        return "".join(sorted(rows))

    plugin = BelayPlugin(programs={"p": program})
    async with env.worker(plugin, move_after_every_step=True) as belay:
        assert (await result_of(await belay.start("p", "go"))).text == "aabbccdd"


async def test_looking_at_an_agents_data_does_not_take_longer_with_each_call(env, monkeypatch):
    sizes, count = [], Survey._count

    def counting(survey, enters):
        counted = count(survey, enters)
        sizes.append(len(survey.found))
        return counted

    def program(prompt):
        agent = hearing()
        for _ in range(8):
            agent(prompt)
            # A provider's model keeps no copy of the conversation, and this one does.
            agent.model.last_messages = []

    monkeypatch.setattr(Survey, "_count", counting)
    async with env.worker(BelayPlugin(programs={"p": program})) as belay:
        assert (await result_of(await belay.start("p", "go"))).status == "completed"
    assert len(sizes) > 8 and max(sizes[-3:]) <= max(sizes[:4])


async def turns(belay, *prompts):
    """The first letter of each prompt names its conversation."""
    runs = unique()
    return [
        (await result_of(await belay.start("p", it, conversation=runs + it[0]))).text
        for it in prompts
    ]


async def test_an_agent_that_is_built_on_first_use_remembers_that_turn(env):
    get = functools.cache(hearing)
    async with env.worker(BelayPlugin(programs={"p": lambda it: str(get()(it)).strip()})) as belay:
        assert await turns(belay, "a1", "b1", "a2", "b2") == ["a1", "b1", "a1+a2", "b1+b2"]


async def test_an_agent_that_is_built_and_kept_on_every_turn_starts_afresh(env):
    latest = {}

    def program(prompt):
        latest["agent"] = hearing()
        return str(latest["agent"](prompt)).strip()

    async with env.worker(BelayPlugin(programs={"p": program})) as belay:
        assert await turns(belay, "a1", "a2", "a3") == ["a1", "a2", "a3"]


async def test_a_module_level_helper_keeps_its_memory_when_a_deploy_edits_its_prompt(
    env, monkeypatch
):
    name, texts = unique(), []
    for prompt in ("Be brief.", "Be kind."):
        monkeypatch.setitem(globals(), "edited_helper", helper := hearing())
        helper.system_prompt = prompt
        plugin = BelayPlugin(programs={"p": lambda it, helper=helper: str(helper(it)).strip()})
        async with env.worker(plugin, task_queue=name) as belay:
            texts.append((await result_of(await belay.start("p", "q", conversation=name))).text)
    assert texts == ["q", "q+q"]
