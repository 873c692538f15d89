"""The plugins that Strands vends, its context manager, its memory and its background tasks."""

import asyncio
import re

from strands import tool
from strands.context_manager import ContextManager, Offload
from strands.hooks import AfterInvocationEvent, BeforeModelCallEvent
from strands.memory import MemoryManager
from strands.vended_interventions.hitl import HumanInTheLoop
from strands.vended_plugins.context_injector import ContextInjector
from strands.vended_plugins.context_offloader import ContextOffloader, InMemoryStorage
from strands.vended_plugins.cost_estimator import GenAIPricesEstimator, ModelPrice
from strands.vended_plugins.goal import GoalLoop
from strands.vended_plugins.skills import AgentSkills, Skill
from strands.vended_plugins.steering import Guide, LedgerProvider, Proceed, SteeringHandler
from strands.vended_plugins.todos import Todos

from strands_belay.engine.steps.agent_invocation import invocation_of
from strands_belay.engine.steps.scope import current_scope
from tests.differential.calls import Call
from tests.differential.setups import setup

BACKGROUND_TASKS = "strands.background_tasks"
"""The key of `agent.state` that another thread keeps up to date, as the tasks go on."""


@setup
def context_injector(plan, value):
    injector = ContextInjector(lambda context: f"{len(context.messages)} messages, and {value!a}.")
    plan.options["plugins"].append(injector)


@setup
def goal_plugin(plan, value):
    plan.options["plugins"].append(GoalLoop(lambda response, agent: False, max_attempts=2))


@setup
def goal_plugin_that_starts_afresh(plan, value):
    goal = GoalLoop(lambda response, agent: False, max_attempts=2, preserve_context=False)
    if "goal_plugin" not in plan.setups:
        plan.options["plugins"].append(goal)


class EverySecondCall(SteeringHandler):
    async def steer_before_tool(self, *, agent, tool_use, **options):
        calls = self.steering_context.data.get("ledger")["tool_calls"]
        said = ascii([(it["tool_name"], it["status"]) for it in calls])
        return Guide(reason=said) if len(calls) % 2 == 0 else Proceed(reason=said)


@setup
def steering_plugin(plan, value):
    plan.options["plugins"].append(EverySecondCall([LedgerProvider()]))


@setup
def cost_estimator_plugin(plan, value):
    price = ModelPrice(model_id="scripted", input_per_million=1e6, output_per_million=2e6)
    estimator = GenAIPricesEstimator(prices=[price])

    def note(event):
        if event.result:
            plan.note("cost", total=estimator.estimate(event.result).total_usd)

    plan.options["plugins"].append(estimator)
    plan.hooks.append((note, AfterInvocationEvent))


@setup
def human_in_the_loop(plan, value):
    """It asks about each tool once, and then trusts that tool."""
    trusting = HumanInTheLoop(enable_trust=True, evaluate_trust=lambda answer: True)
    plan.options["interventions"] = [trusting]


class Notebook:
    """A memory store, which is outside the agent."""

    name, description, max_search_results, writable, extraction = "notes", None, None, True, None

    def __init__(self, plan):
        self._plan = plan

    async def search(self, query, options=None):
        return []

    async def add(self, content, metadata=None):
        self._plan.note("memory", content=content)


def add_memory(plan):
    manager = MemoryManager([Notebook(plan)], add_tool_config={"wait_for_writes": True})
    plan.options["memory_manager"] = manager


def add_todos(plan):
    plan.options["plugins"].append(Todos(reminder_interval=1))


def todos(value):
    return {"todos": [{"content": ascii(value), "activeForm": "Doing", "status": "pending"}]}


def add_skills(plan):
    skill = Skill("knots", "Ties knots.", "Use a figure of eight.")
    plan.options["plugins"].append(AgentSkills([skill]))


@tool
def fetch_a_page(title: str) -> str:
    """Fetch a page that is too long to keep in the conversation."""
    return "\n".join(f"Line {number} of the page {title}." for number in range(100))


def add_offloader(plan):
    plan.tools += [] if fetch_a_page in plan.tools else [fetch_a_page]
    plan.options["plugins"].append(ContextOffloader(InMemoryStorage(), 400, 20))


def add_context_manager(plan):
    plan.tools += [] if fetch_a_page in plan.tools else [fetch_a_page]
    strategy = Offload.truncate("tool_results", {"preview_tokens": 20}).when(block_threshold=400)
    # Strands refuses an agent that has both kinds of manager.
    plan.options.pop("conversation_manager", None)
    plan.options["context_manager"] = ContextManager(strategies=[strategy])


def retrieval(pattern):
    """The model asks for a line of the first result that was taken out of its messages."""

    def input(messages):
        found = re.search(pattern, str(messages))
        return {"reference": found[1] if found else "none", "pattern": "Line 50 "}

    return lambda value: input


@tool
async def work_in_the_background(title: str) -> str:
    """Work."""
    return f"Finished {title}."


def add_background_tasks(plan):
    async def wait_for_the_tasks(event):
        """Otherwise the step at which a result is delivered would be a matter of timing."""
        scope = current_scope.get()
        # A story's tool may delete the copy of this list that is in the agent's state.
        tasks = event.agent._background_tasks._task_snapshots
        while any(task["status"] in ("queued", "working") for task in tasks()):
            if scope and not scope.tree.attempt.lifecycle.continues_steps:
                # A stop holds tasks back, and the next hook would deliver only those that ended.
                await invocation_of(event.agent).halt(in_a_hook=True)
            await asyncio.sleep(0.01)

    plan.tools.append(work_in_the_background)
    plan.options["background_tasks"] = {"always": [work_in_the_background], "never": ["*"]}
    plan.first_hooks.append((wait_for_the_tasks, BeforeModelCallEvent))


def titled(value):
    return {"title": ascii(value)}


def plugin_call(name, input, needs, follows=None):
    return Call(name, input, needs, is_shared=True, follows=follows)


PLUGIN_CALLS = {
    "todos_plugin": plugin_call("todo_write", todos, add_todos),
    "skills_plugin": plugin_call("skills", lambda value: {"skill_name": "knots"}, add_skills),
    "memory": plugin_call("add_memory", lambda value: {"entries": [ascii(value)]}, add_memory),
    "offloaded_result": plugin_call("fetch_a_page", titled, add_offloader),
    "offloader_plugin": plugin_call(
        "retrieve_offloaded_content",
        retrieval(r"(mem_\d+_[^ ]+) "),
        add_offloader,
        "offloaded_result",
    ),
    "archived_result": plugin_call("fetch_a_page", titled, add_context_manager),
    "context_manager": plugin_call(
        "retrieve_context", retrieval(r"\[ref: ([^\]]+)\]"), add_context_manager, "archived_result"
    ),
    "background_task": plugin_call("work_in_the_background", titled, add_background_tasks),
}
