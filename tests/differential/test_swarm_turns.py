"""A swarm starts each turn afresh, as in Strands. An agent in front of it has the conversation."""

from strands import Agent, tool
from strands.multiagent import Swarm

from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import result_of
from tests.support import result_texts, said, unique


def swarm():
    def reply(messages):
        return f"Heard {[word for word in ('apple', 'berry') if word in str(messages)]}"

    return Swarm([Agent(name="only", model=ScriptedModel(reply))])


def agent_in_front():
    @tool
    async def team(task: str) -> str:
        """Give the team a task, with all that it must know."""
        return str((await swarm().invoke_async(task)).results["only"].result)

    def reply(messages):
        return result_texts(messages[-1:]) or ToolUse("team", task=" ".join(said(messages)))

    return Agent(model=ScriptedModel(reply), tools=[team])


async def test_a_swarm_hears_earlier_turns_only_from_an_agent_in_front_of_it(env):
    heard = {}
    async with env.worker({"swarm": swarm, "front": agent_in_front}) as belay:
        for name in ("swarm", "front"):
            conversation = unique()
            for prompt in ("apple", "berry"):
                result = await result_of(await belay.start(name, prompt, conversation=conversation))
            heard[name] = result.text.strip()
    assert heard == {"swarm": "Heard ['berry']", "front": "Heard ['apple', 'berry']"}
