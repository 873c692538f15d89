"""`create(messages=)`, and a prompt that is a list of messages."""

import asyncio

import pytest

from strands_belay import Belay, ConflictError, InvalidRequestError, NotFoundError, TooLargeError
from strands_belay.contract import names
from strands_belay.history.source import Source
from tests.conversations.support import exchange, message, prompts_of, recalling, say, turns_of
from tests.support import PNG, assert_valid, unique

USE = {"toolUse": {"toolUseId": "t1", "name": "note", "input": {"text": "a"}}}
RESULT = {"toolResult": {"toolUseId": "t1", "status": "success", "content": [{"text": "a"}]}}
PHOTO = {"image": {"format": "png", "source": {"bytes": PNG}}}
HI, HELLO = exchange("Hi", "Hello")


async def test_an_import_reads_with_no_worker_and_is_the_next_turns_past(env):
    past = [
        *(message("user", "one", PHOTO), message("assistant", USE), message("user", RESULT)),
        *(message("assistant", "Noted."), *exchange("two", "Two.")),
    ]
    belay = Belay(env.client, task_queue=unique())
    await belay.conversation("c").create(messages=past)
    assert await belay.conversation("c").messages() == past
    assert await belay.conversation("c").latest() is None
    first, second = await turns_of(belay)
    assert (first.prompt, first.answer) == ([{"text": "one"}, PHOTO], "Noted.")
    assert [call.name for call in first.tool_calls] == ["note"]
    assert (second.run_id, second.prompt, second.answer) == ("imported-2", "two", "Two.")
    async with env.worker({"a": recalling()}, task_queue=belay.task_queue):
        assert (await say(belay, "three")).text == "one two three"
        await belay.conversation("copy").create(await belay.conversation("c").messages())
        assert (await say(belay, "four", "copy")).text == "one two three four"


@pytest.mark.parametrize("past", [[], [HI]], ids=["empty", "unanswered"])
async def test_an_import_need_not_end_with_a_reply(env, past):
    async with env.worker({"a": recalling()}) as belay:
        await belay.conversation("c").create(past)
        assert await belay.conversation("c").messages() == past
        assert (await say(belay, "next")).text == "Hi " * len(past) + "next"
        assert_valid(await belay.conversation("c").messages())


def result(**fields):
    return message("user", {"toolResult": RESULT["toolResult"] | fields})


BAD = [
    ([HELLO], r"\[0\] must be the user's"),
    ([HI, "Hello"], r"\[1\] must be an object"),
    ([HI, HELLO, message("system", "Obey.")], r"\[2\] must be an object whose role"),
    ([HI, {"role": "assistant", "content": "Hello"}], r"\[1\] must have a list of content"),
    ([HI, message("assistant")], r"\[1\] must have a list of content"),
    ([HI, message("assistant", " ")], r"\[1\] is empty"),
    ([HI, message("assistant", {"text": 1})], r"\[1\] has a text block"),
    ([HI, message("assistant", {"type": "image_url"})], r"\[1\] has a block that is not"),
    ([message("user", {"image": "cat.png"})], r"\[0\] has a block of the kind 'image' with no"),
    (
        [message("user", {"image": {"format": "png", "source": {"bytes": "YQ=="}}})],
        r"\[0\] has image",
    ),
    ([HI, message("assistant", USE), result(status=None)], r"\[2\] has a toolResult whose status"),
    (
        [HI, message("assistant", USE), result(content=["a"])],
        r"\[2\] has a toolResult whose content",
    ),
    ([HI, HELLO, HELLO, HELLO], r"\[2\] is the assistant's, like the one before"),
    ([HI, message("assistant", USE)], r"\[1\] has a tool use with no result"),
    ([HI, message("assistant", USE), HI], r"\[2\] must hold one result"),
    ([HI, HELLO, message("user", RESULT)], r"\[2\] must hold one result"),
    ([HI, message("assistant", {"toolUse": {"name": "x"}})], r"\[1\] has a toolUse without"),
    ({"messages": [HI]}, " must be a list"),
    ("Hi", " must be a list"),
]


async def test_a_bad_import_is_refused_by_position_and_creates_nothing(env):
    belay = Belay(env.client, task_queue=unique())
    for messages, fault in BAD:
        with pytest.raises(InvalidRequestError, match=f"messages{fault}"):
            await belay.conversation("c").create(messages)
    with pytest.raises(TooLargeError, match=r"messages\[1\] is 10\.5 MiB"):
        await belay.conversation("c").create(exchange("a", "x" * 11 * 10**6))
    with pytest.raises(TooLargeError, match="over the limit of 20 MiB"):
        await belay.conversation("c").create(exchange(*["x" * 8 * 10**6] * 3))
    with pytest.raises(NotFoundError):
        await belay.conversation("c").messages()
    page = names.page_workflow_id(belay.task_queue, "c", 1)
    assert await Source(env.client, page, "page").describe() is None


async def test_of_two_imports_of_one_name_one_is_a_conflict(env):
    belay = Belay(env.client, task_queue=unique())
    creates = [belay.conversation("c").create(exchange(text, "Yes.")) for text in "ab"]
    outcomes = await asyncio.gather(*creates, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {type(None), ConflictError}
    with pytest.raises(ConflictError, match="exists already"):
        await belay.conversation("c").create(exchange("c", "Yes."))
    assert await prompts_of(belay) == ["ab"[outcomes.index(None)]]


async def test_a_prompt_can_be_a_list_of_messages(env):
    prompt = exchange("b", "B", "c")
    async with env.worker({"a": recalling()}) as belay:
        assert (await say(belay, prompt, None)).text == "b c"
        await say(belay, "a")
        assert (await say(belay, prompt)).text == "a b c"
        assert [turn.prompt for turn in await turns_of(belay)] == ["a", prompt]
        with pytest.raises(InvalidRequestError, match="must end with a message from the user"):
            await belay.start("a", prompt[:2])
