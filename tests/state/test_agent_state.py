"""A turn's `agent.state` is what the factory set, overlaid with what the agent changed."""

from strands import Agent, tool
from strands.types.tools import ToolContext

from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import result_of


async def states_seen(env, change, *contexts):
    """Run one turn for each context. Its tool looks at the state, and in turn 1 changes it."""
    seen = []

    @tool(context=True)
    def look(tool_context: ToolContext) -> str:
        """Look."""
        seen.append(tool_context.agent.state.get())
        if len(seen) == 1:
            change(tool_context.agent.state)
        return "seen"

    def factory(run):
        model = ScriptedModel(*[ToolUse("look"), "Done."] * len(contexts))
        return Agent(model=model, tools=[look], state=run.context)

    async with env.worker({"a": factory}) as belay:
        for context in contexts:
            await result_of(await belay.start("a", "go", conversation="c", context=context))
    return seen


async def test_a_later_turn_sees_its_own_context_and_what_the_agent_set(env):
    contexts = [{"page": "home"}, {"page": "cart"}, {"page": "till", "coupon": "A"}]
    seen = await states_seen(env, lambda state: state.set("basket", ["rope"]), *contexts)
    assert seen == [contexts[0], *({**it, "basket": ["rope"]} for it in contexts[1:])]


async def test_a_key_that_the_factory_no_longer_sets_is_gone(env):
    seen = await states_seen(env, lambda state: None, {"admin": True, "user": 1}, {"user": 1})
    assert seen[1] == {"user": 1}


async def test_what_the_agent_overwrote_or_deleted_stays_so(env):
    def change(state):
        state.set("credit", 0)
        state.delete("coupon")

    first, second = ({"credit": 5, "coupon": "A", "page": page} for page in ("home", "cart"))
    assert (await states_seen(env, change, first, second))[1] == {"credit": 0, "page": "cart"}
