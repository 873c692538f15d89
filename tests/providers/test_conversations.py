"""Every conversation that Belay repairs, steers or resumes is one that each provider accepts."""

import json
from contextlib import AsyncExitStack
from datetime import timedelta
from itertools import product

import pytest
from pydantic import BaseModel
from strands import Agent, tool
from strands.types.exceptions import MaxTokensReachedException

from strands_belay import BelayPlugin
from strands_belay.testing import Gate
from tests.providers.dialects import BAD_IMAGE, DIALECTS, PROVIDERS
from tests.providers.server import MockServer, Reply
from tests.support import needing_approval, next_event, unique

each_provider = pytest.mark.parametrize("provider", PROVIDERS)
ANSWER = Reply(("It is 3.",))
ADDING = Reply(("Adding. ",), calls=("add",))
HOLDING = Reply(("Working. ",), calls=("add", "hold"))
PAYING = Reply(("Paying. ",), calls=("add", "pay"))


class Sum(BaseModel):
    a: int
    b: int


class Chat:
    """A conversation with an agent whose model is a provider's real class, on a strict mock."""

    def __init__(self, provider, server, options):
        self.server, self.gate, self.name, self.payments = server, Gate(), unique(), 0
        self._model, self._options = DIALECTS[provider].model(server.url), options
        self._provider = provider

    def agent(self):
        @tool
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        @tool
        async def hold(a: int, b: int) -> str:
            """Wait for the test."""
            await self.gate.wait()
            return "Held."

        @tool
        def pay(a: int, b: int) -> str:
            """Pay, once a person has approved."""
            self.payments += 1
            return "Paid."

        agent = Agent(
            model=self._model, tools=[add, hold, pay], callback_handler=None, **self._options
        )
        return needing_approval(agent, "pay")

    def worker(self, env):
        plugin = BelayPlugin({"a": self.agent}, drain_timeout=timedelta(milliseconds=100))
        return env.worker(plugin, task_queue=self.name)

    async def say(self, prompt):
        return await self.belay.start("a", prompt, conversation=self.name)

    async def completes(self, run, *heard):
        """The run completes, and its last request holds each of `heard` in a user's message."""
        result = await run.result()
        assert result.status == "completed", result.error
        for text in heard:
            assert text in "\n".join(self.heard("user") + self._heard_in_results())
        return result

    def _heard_in_results(self):
        """Llama refuses text beside a tool's result, so a steer goes inside the result."""
        said = self.server.exchanges[-1].body["messages"] if self._provider == "llama" else []
        results = [it["toolResult"] for one in said for it in one["content"] if "toolResult" in it]
        return [part.get("text", "") for result in results for part in result["content"]]

    def heard(self, role):
        messages = self.server.exchanges[-1].messages
        return [text for it in messages if it.role == role for text in it.all("text")]


@pytest.fixture
async def chat_with(env):
    async with AsyncExitStack() as stack:

        async def chat_with(provider, *replies, worker=True, **options):
            server = await stack.enter_async_context(MockServer(DIALECTS[provider], *replies))
            chat = Chat(provider, server, options)
            if worker:
                chat.belay = await stack.enter_async_context(chat.worker(env))
            return chat

        yield chat_with


def requested(number):
    return lambda chat, run: chat.server.request(number)


def event(type):
    return lambda chat, run: next_event(run, type)


def in_the_tool(chat, run):
    return chat.gate.entered()


# Each story has the model's replies, and the moment to stop at if it does not end by itself.
UNFINISHED = {
    "stop_before_text": ([Reply(then="mute")], requested(1)),
    "stop_in_text": ([Reply(("So far ",), then="stall")], event("text")),
    "stop_in_blank_text": ([Reply(("\n\n",), then="stall")], event("text")),
    "stop_in_a_tool": ([HOLDING], in_the_tool),
    "stop_after_a_tool": ([ADDING, Reply(then="mute")], requested(2)),
    "stop_at_an_approval": ([PAYING], event("waiting")),
    "max_tokens_in_text": ([Reply(("So far ",), then="max_tokens")], None),
    "max_tokens_in_a_call": ([Reply(("Adding. ",), calls=("add",), then="max_tokens")], None),
    "failure_after_a_tool": ([ADDING, Reply(status=403, code="PERMISSION_DENIED")], None),
}


@pytest.mark.parametrize(
    ("story", "provider"),
    # The next test says why one pair is left out.
    [it for it in product(UNFINISHED, PROVIDERS) if it != ("max_tokens_in_a_call", "stateful")],
)
async def test_an_unfinished_turn_can_be_followed_and_resumed(chat_with, provider, story):
    replies, moment = UNFINISHED[story]
    chat = await chat_with(provider, *replies, ANSWER)
    run = await chat.say("1+2?")
    if moment:
        await moment(chat, run)
        await run.stop()
    assert (await run.result()).status == ("stopped" if moment else "failed")
    assert len(chat.server.exchanges) == len(replies)

    await chat.completes(await chat.say("Next turn."), "1+2?", "Next turn.")
    await chat.completes(await run.resume("With a prompt.", fork=True), "1+2?", "With a prompt.")
    resumed = await run.resume(fork=True)
    if story == "stop_at_an_approval":
        await approve(resumed)
    assert (await chat.completes(resumed, "1+2?")).text == "It is 3."
    assert chat.payments == (story == "stop_at_an_approval")


async def test_plain_strands_cannot_go_on_from_a_stored_call_that_max_tokens_cut(chat_with):
    # Strands drops the call from its messages, but the server has stored it and wants a result.
    replies, _ = UNFINISHED["max_tokens_in_a_call"]
    agent = (await chat_with("stateful", *replies, ANSWER, worker=False)).agent()
    with pytest.raises(MaxTokensReachedException):
        await agent.invoke_async("1+2?")
    with pytest.raises(Exception, match="No tool output found"):
        await agent.invoke_async("Next turn.")


async def approve(run):
    [question] = (await next_event(run, "waiting")).interrupts
    await run.respond({question.id: "yes"})


@each_provider
async def test_a_call_that_a_drain_cuts_short_is_reported(env, chat_with, provider):
    chat = await chat_with(provider, HOLDING, ANSWER, worker=False)
    async with chat.worker(env) as chat.belay:
        run = await chat.say("1+2?")
        await chat.gate.entered()
    async with chat.worker(env):
        result = await chat.completes(run, "1+2?")
        assert ("hold" in [call.name for call in result.unknown_calls], chat.gate.calls) == (
            True,
            1,
        )
        await chat.completes(await chat.say("Next turn."), "1+2?", "Next turn.")


@each_provider
async def test_a_steer_during_a_tool_call_is_heard(chat_with, provider):
    chat = await chat_with(provider, HOLDING, ANSWER)
    run = await chat.say("1+2?")
    await chat.gate.entered()
    await run.steer("In words.")
    chat.gate.open()
    await chat.completes(run, "In words.")
    await chat.completes(await chat.say("Next turn."), "In words.", "Next turn.")


@each_provider
async def test_a_steer_during_the_last_reply_is_heard(chat_with, provider):
    chat = await chat_with(provider, Reply(("3",), then="stall"), ANSWER)
    run = await chat.say("1+2?")
    exchange = await chat.server.request(1)
    await run.steer("In words.")
    exchange.released.set()
    await chat.completes(run, "1+2?", "In words.")
    await chat.completes(await chat.say("Next turn."), "In words.", "Next turn.")


@each_provider
async def test_a_steer_that_a_stop_left_unread_is_heard_on_resuming(chat_with, provider):
    chat = await chat_with(provider, HOLDING, ANSWER)
    run = await chat.say("1+2?")
    await chat.gate.entered()
    await run.steer("In words.")
    await run.stop()
    assert (await run.result()).unread_steers == ["In words."]
    await chat.completes(await chat.say("Next turn."), "In words.", "Next turn.")
    await chat.completes(await run.resume(fork=True), "1+2?", "In words.")


@each_provider
async def test_turns_that_end_in_structured_output_show_nothing_untrue(chat_with, provider):
    chat = await chat_with(provider, Reply(("Here. ",), ("Sum",)), structured_output_model=Sum)
    if provider == "stateful":
        # The server is never sent the last call's result, so it refuses a second turn of plain
        # Strands too.
        plain = chat.agent()
        await plain.invoke_async("One.")
        with pytest.raises(Exception, match="No tool output found"):
            await plain.invoke_async("Two.")
    for prompt in ["One."] if provider == "stateful" else ["One.", "Two.", "Three."]:
        result = await chat.completes(await chat.say(prompt), prompt)
        assert result.output == {"a": 1, "b": 2}
    assert "stopped" not in " ".join(chat.heard("assistant") + chat.heard("user"))


@each_provider
async def test_a_prompt_that_the_provider_refuses_does_not_spoil_later_turns(chat_with, provider):
    chat = await chat_with(provider, ANSWER)
    await chat.completes(await chat.say("1+2?"))
    image = {"image": {"format": "png", "source": {"bytes": BAD_IMAGE}}}
    refused = await (await chat.say([{"text": "And this?"}, image])).result()
    assert (refused.status, "Could not process the image" in refused.error) == ("failed", True)
    await chat.completes(await chat.say("Next turn."), "1+2?", "Next turn.")


@each_provider
async def test_an_approval_and_a_next_turn_send_what_plain_strands_sends(chat_with, provider):
    plain, chat = [await chat_with(provider, ADDING, PAYING, ANSWER) for _ in range(2)]
    agent = plain.agent()
    [question] = (await agent.invoke_async("1+2?")).interrupts
    answer = {"interruptResponse": {"interruptId": question.id, "response": "yes"}}
    await agent.invoke_async([answer])
    await agent.invoke_async("Next turn.")

    await approve(run := await chat.say("1+2?"))
    await chat.completes(run)
    await chat.completes(await chat.say("Next turn."))
    expected, sent = (
        [json.dumps(it.body) for it in each.server.exchanges] for each in (plain, chat)
    )
    assert (sent, chat.payments) == (expected, plain.payments)
