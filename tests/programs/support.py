"""Agents whose answers show exactly what they were asked, and ways to run a program with moves."""

import asyncio
import copy
import inspect
from contextlib import asynccontextmanager

from strands import Agent, tool
from strands.session import SessionRepository

from strands_belay import AgentSpec, BelayPlugin
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import result_of
from tests.support import blocks, said


class Work:
    """Builds agents, and notes each request to their models and each call of their tool."""

    def __init__(self):
        self.requests, self.effects = [], []

    def agent(self, name="agent", *, uses_tool=False, before=None, kind=Agent, **options):
        """Its answer holds its name and every prompt so far. `before` gives parts to put first."""

        def reply(messages):
            asked = "+".join(said(messages))
            has_result = bool(blocks(messages[-1:], "toolResult"))
            self.requests.append((name, asked, has_result))
            if uses_tool and not has_result:
                return ToolUse("act", what=asked)
            return [*(before(asked) if before else []), f"{name}({asked})"]

        @tool
        def act(what: str) -> str:
            """Have an effect."""
            self.effects.append(what)
            return "done"

        tools = [*[act] * uses_tool, *options.pop("tools", [])]
        model = ScriptedModel(reply)
        return kind(model=model, name=name, tools=tools, callback_handler=None, **options)


class Rows(SessionRepository):
    """A repository of one's own, which refuses to create a message twice."""

    def __init__(self):
        self.rows = {}

    def _put(self, value, *key):
        self.rows[key] = copy.deepcopy(value)
        return value

    def _get(self, *key):
        return copy.deepcopy(self.rows.get(key))

    def create_session(self, session, **_):
        return self._put(session, session.session_id)

    def read_session(self, session_id, **_):
        return self._get(session_id)

    def create_agent(self, session_id, agent, **_):
        self._put(agent, session_id, agent.agent_id)

    update_agent = create_agent

    def read_agent(self, session_id, agent_id, **_):
        return self._get(session_id, agent_id)

    def create_message(self, session_id, agent_id, message, **_):
        assert self._get(session_id, agent_id, message.message_id) is None
        self.update_message(session_id, agent_id, message)

    def update_message(self, session_id, agent_id, message, **_):
        self._put(message, session_id, agent_id, message.message_id)

    def read_message(self, session_id, agent_id, message_id, **_):
        return self._get(session_id, agent_id, message_id)

    def list_messages(self, session_id, agent_id, limit=None, offset=0, **_):
        keys = sorted(
            key for key in self.rows if len(key) == 3 and key[:2] == (session_id, agent_id)
        )
        return [self._get(*key) for key in keys][offset:][:limit]


def text(result):
    return str(result).strip()


@asynccontextmanager
async def serving(env, program, *, moves=True, **spec):
    plugin = BelayPlugin(programs={"program": AgentSpec(program, **spec)})
    async with env.worker(plugin, move_after_every_step=moves) as belay:
        yield belay


async def run_program(env, program, prompt="go", *, moves=True, **spec):
    async with serving(env, program, moves=moves, **spec) as belay:
        return await result_of(await belay.start("program", prompt))


async def in_plain_python(program, prompt="go"):
    if inspect.iscoroutinefunction(program):
        return await program(prompt)
    return await asyncio.to_thread(program, prompt)


async def assert_same_as_plain(env, build):
    """`build` makes a program from a `Work`. With a move after each step, it must do the same."""
    plain, moved = Work(), Work()
    expected = await in_plain_python(build(plain))
    result = await run_program(env, build(moved))
    assert result.status == "completed", result
    assert (result.text if isinstance(expected, str) else result.output) == expected
    assert sorted(moved.requests) == sorted(plain.requests)
    assert sorted(moved.effects) == sorted(plain.effects)
    return result
