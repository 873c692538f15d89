"""Runs a story in plain Strands, and under Belay with one kind of move wherever it can happen."""

import asyncio
import copy
import traceback
import weakref
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta

from strands import Agent
from strands.multiagent import MultiAgentResult, Status
from strands.types.exceptions import EventLoopException

from strands_belay import BelayPlugin, ConflictError, Limits
from strands_belay.engine.steps.scope import current_scope
from tests.differential.comparing import World, answer_to
from tests.differential.replaying import faults_of_a_replay
from tests.differential.shapes import SHAPES, Cast
from tests.support import eventually, unique

MOVES = {
    "every_step": "A deploy after each recorded reply and tool result.",
    "rollover": "A fresh history after every five writes.",
    "stop_and_resume": "A stop with mode='after_step', sent as each reply begins, and a resume.",
    "stop_before_the_reply_ends": "The same, but each reply waits until its worker has the stop.",
    "budget_and_resume": "A budget of one step, and a resume each time that it runs out.",
    "no_added_move": "Only the moves that every story has: its answers and its turns.",
}
_PATIENCE_SECONDS = 400
"""For a run, which can have dozens of moves, on a busy machine. A resume after a step gets more."""


def build(story, world):
    """The world stands for outside services, which agents reach but do not hold."""
    return SHAPES[story.shape](Cast(story, weakref.proxy(world)))


async def in_plain_strands(story, cut_short=()):
    """One long-lived agent takes every turn. A failure ends the story."""
    world = World(is_plain=True, cut_short=cut_short)
    root = build(story, world)
    for prompt in map(copy.deepcopy, story.prompts):
        try:
            if story.is_program:
                text = await asyncio.create_task(build(story, world)(prompt))
                world.note("caller", "result", text=text)
                continue
            # As in a server, each turn has a task, and so context variables, of its own.
            result = await asyncio.create_task(_take_a_turn(root, prompt, world))
        except Exception as error:
            world.note("caller", "failure", error_type=_type_of(error))
            world.errors.append(f"In plain Strands: {traceback.format_exc()[-1500:]}")
            break
        if isinstance(result, MultiAgentResult) and result.status != Status.COMPLETED:
            # A swarm does not raise its node's error, and Belay's result names that error.
            errors = list(_errors_of_nodes(result))
            world.note(
                "caller", "failure", error_type=_type_of(errors[0]) if errors else result.status
            )
            break
        last = _last_agent_result(result)
        if last.structured_output:
            world.note("caller", "result", output=last.structured_output.model_dump(mode="json"))
        else:
            text = "".join(block.get("text", "") for block in last.message["content"])
            world.note("caller", "result", text=text)
        if isinstance(root, Agent):
            world.note("caller", "ending", stop_reason=result.stop_reason, messages=root.messages)
            world.note_sessions()
    return world


def _errors_of_nodes(result):
    for node in result.results.values():
        if isinstance(node.result, Exception):
            yield node.result
        elif isinstance(node.result, MultiAgentResult):
            yield from _errors_of_nodes(node.result)


def _type_of(error):
    cause = error.original_exception if isinstance(error, EventLoopException) else error
    return type(cause).__name__


async def _take_a_turn(root, prompt, world):
    result = await root.invoke_async(prompt)
    while result.interrupts:
        result = await root.invoke_async(await world.answer(result.interrupts))
    return result


def _last_agent_result(result):
    while isinstance(result, MultiAgentResult):
        order = getattr(result, "execution_order", None) or result.node_history
        result = result.results[order[-1].node_id].result
    return result


class Workers:
    """Workers that can run any story. A run's context says which story it belongs to."""

    def __init__(self):
        self._stories, self._clients = {}, {}

    @classmethod
    @asynccontextmanager
    async def on(cls, env):
        self = cls()
        async with AsyncExitStack() as stack:

            async def start(moves=False, **options):
                agents, programs = {"story": self._factory}, {"program": self._program}
                plugin = BelayPlugin(agents, programs=programs, max_attempts=2, **options)
                worker = env.worker(plugin, move_after_every_step=moves)
                return await stack.enter_async_context(worker)

            self._clients["every_step", False] = await start(moves=True)
            for is_kept_alive in (False, True):
                way = {"keep_alive": timedelta(hours=1 if is_kept_alive else 0)}
                usual = await start(**way)
                self._clients |= {(it, is_kept_alive): usual for it in MOVES if it != "every_step"}
                self._clients["rollover", is_kept_alive] = await start(rollover_after=5, **way)
            yield self

    def _factory(self, run):
        story, world = self._stories[run.context]
        return build(story, world)

    async def _program(self, prompt, run):
        return await self._factory(run)(prompt)

    async def under_belay(self, story, expects_questions):
        world, name = World(move=story.move), unique("story")
        self._stories[name] = (story, world)
        for prompt in story.prompts:
            turn = Turn(story, world, expects_questions)
            result = await turn.take(self._clients[story.move, story.is_kept_alive], prompt, name)
            world.errors += [f"Not restored: {world.not_restored}"] * bool(world.not_restored)
            if result.status != "completed":
                world.note("caller", "failure", error_type=result.error_type)
                world.errors.append((result.error_stack or str(result))[-1500:])
                break
            if result.output is not None:
                world.note("caller", "result", output=result.output)
            else:
                world.note("caller", "result", text=result.text)
            if story.shape == "agent":
                messages = await turn.run.messages()
                world.note("caller", "ending", stop_reason=result.stop_reason, messages=messages)
                world.note_sessions()
        del self._stories[name]
        return world


class Turn:
    """Takes one prompt to its result, through every answer, stop and resume on the way."""

    def __init__(self, story, world, expects_questions):
        self._expects_questions, self._is_a_conversation = expects_questions, len(story.prompts) > 1
        self.run, self._world, self._has_run = None, world, asyncio.Event()
        self._story, self._agent = story, "program" if story.is_program else "story"
        self._limits = Limits(steps=1) if story.move == "budget_and_resume" else None
        self._loop = asyncio.get_running_loop()
        world.before_reply = {
            "stop_and_resume": self._send_a_stop,
            "stop_before_the_reply_ends": self._send_a_stop_and_hear_it,
        }.get(story.move)
        scripts = [*story.scripts, story.helper]
        if world.before_reply and any("background_task" in dict(it.calls) for it in scripts):
            # A stop that arrives later holds a task back, so its result comes a step later too.
            world.before_reply = self._send_a_stop_and_hear_it

    async def take(self, belay, prompt, name):
        conversation = name if self._is_a_conversation else None
        before = self._world.copy()
        self.run = await belay.start(
            self._agent, prompt, context=name, conversation=conversation, limits=self._limits
        )
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS) as patience:
                # An agent that fails during a stop has ended the story, as in plain Strands.
                while (result := await self._follow()).status == "stopped" and not result.error:
                    self._has_run.clear()
                    if result.steps:
                        patience.reschedule(self._loop.time() + _PATIENCE_SECONDS)
                    await self._replay(belay, before)
                    before = self._world.copy()
                    self.run = await self.run.resume(limits=self._limits)
        except TimeoutError:
            progress = await self.run.progress()
            await self.run.stop()
            raise AssertionError(f"The run did not end: {progress!r}") from None
        await self._replay(belay, before)
        return result

    async def _replay(self, belay, world):
        story = self._story
        self._world.not_restored.update((await self.run.result()).not_restored)
        self._world.replay_faults += await faults_of_a_replay(
            belay.client, self.run, world, lambda: build(story, world), is_program=story.is_program
        )

    async def _follow(self):
        self._has_run.set()
        if not self._expects_questions:  # Following the events is a large part of a story's cost.
            return await self.run.result()
        async for event in self.run.events():
            if event.type == "waiting":
                # A stop may end the run first. The resumed run then asks again.
                with suppress(ConflictError):
                    await self.run.respond({it.id: answer_to(it) for it in event.interrupts})
                    self._world.note_questions(event.interrupts)
        return await self.run.result()

    async def _send_a_stop(self):
        async def stop():
            await self._has_run.wait()
            await self.run.stop(mode="after_step")

        # Models run on another event loop than this client does.
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(stop(), self._loop))

    async def _send_a_stop_and_hear_it(self):
        attempt = current_scope.get().tree.attempt
        await self._send_a_stop()
        await eventually(lambda: attempt.lifecycle.stopped)
