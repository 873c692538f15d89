"""`replace=`: editing a turn, and regenerating it."""

import asyncio

import pytest
from strands.agent.conversation_manager import SlidingWindowConversationManager

from strands_belay import ConflictError, InvalidRequestError, NotFoundError
from strands_belay.testing import Gate
from tests.conversations.support import exchange, prompts_of, recalling, say, turns_of
from tests.support import expire, next_event, unique


async def test_an_edit_drops_that_turn_and_later_ones_with_their_state(env):
    async with env.worker({"a": recalling()}) as belay:
        one, two, _ = [await say(belay, f"note {text}") for text in "abc"]
        edit = await say(belay, "note x", replace=two.id)
        assert edit.text == "a, x"
        assert await prompts_of(belay) == ["note a", "note x"]
        assert (await say(belay, "note x", replace=edit.id)).text == "a, x"
        assert (await say(belay, "note y", replace=one.id)).text == "y"
        assert (await say(belay, "and")).text == "note y and"
        assert (await belay.get(two.id).result()).text == "a, b"


async def test_an_edit_restores_what_the_window_had_let_go_even_after_retention(env):
    def factory():
        return recalling(conversation_manager=SlidingWindowConversationManager(window_size=4))()

    queue = unique()
    async with env.worker({"a": factory}, task_queue=queue) as belay:
        results = [await say(belay, text) for text in "abcde"]
    assert results[-1].text == "c d e"
    await expire(env, results[2].id)
    async with env.worker({"a": factory}, task_queue=queue) as belay:
        assert (await say(belay, "x", replace=results[2].id)).text == "a b x"


@pytest.mark.parametrize(("place", "kept"), [(0, []), (1, ["a"]), (2, ["a", "hold"])])
async def test_an_edit_stops_the_open_turns_that_it_drops(env, place, kept):
    gate = Gate()
    async with env.worker({"a": recalling(gate)}) as belay:
        runs = [await belay.start("a", it, conversation="c") for it in ("a", "hold", "b", "c")]
        await gate.entered()
        edit = await belay.start("a", "x", conversation="c", replace=runs[place].id)
        for run in runs[max(place, 1) :]:
            assert (await run.result()).stop.cause == "superseded"
        gate.open()
        assert (await edit.result()).text == " ".join([*kept, "x"])
        assert await prompts_of(belay) == [*kept, "x"]


async def test_an_edit_replaces_a_turn_that_waits_for_an_approval(env):
    async with env.worker({"a": recalling()}) as belay:
        waiting = await belay.start("a", "pay", conversation="c")
        await next_event(waiting, "waiting")
        assert (await say(belay, "x", replace=waiting.id)).text == "x"
        with pytest.raises(ConflictError):
            await waiting.respond({"q1": "yes"})


async def test_a_run_from_elsewhere_is_a_conflict_and_changes_nothing(env):
    async with env.worker({"a": recalling()}) as belay:
        first = await say(belay, "a")
        edit = await say(belay, "b", replace=first.id)
        elsewhere = [await say(belay, "x", "other"), await say(belay, "x", None)]
        for id in [*(result.id for result in elsewhere), first.id, "no-such-run"]:
            with pytest.raises(ConflictError, match=f"has no turn '{id}'"):
                await belay.start("a", "no", conversation="c", replace=id)
        with pytest.raises(ConflictError, match="has no turn"):
            await belay.start("a", "no", conversation="mistyped", replace=edit.id)
        with pytest.raises(NotFoundError):
            await belay.conversation("mistyped").messages()
        with pytest.raises(InvalidRequestError, match="replace needs a conversation"):
            await belay.start("a", "no", replace=edit.id)
        assert (await belay.conversation("c").latest()).id == edit.id
        assert (await say(belay, "c")).text == "b c"
        assert await prompts_of(belay) == ["b", "c"]


async def test_an_edit_that_is_sent_again_attaches(env):
    async with env.worker({"a": recalling()}) as belay:
        first, id = await say(belay, "a"), unique()
        for _ in range(2):
            assert (await say(belay, "b", id=id, replace=first.id)).text == "b"
        assert await prompts_of(belay) == ["b"]


@pytest.mark.parametrize("places", [(1, 1), (1, 2), (2, 1)])
async def test_edits_that_race_leave_one_consistent_conversation(env, places):
    async with env.worker({"a": recalling()}) as belay:
        earlier = [await say(belay, text) for text in "abc"]
        edits = [
            belay.start("a", f"x{n}", conversation="c", replace=earlier[place].id)
            for n, place in enumerate(places)
        ]
        outcomes = await asyncio.gather(*edits, return_exceptions=True)
        taken = [it for it in outcomes if not isinstance(it, ConflictError)]
        await asyncio.gather(*(run.result() for run in taken))
        last = await say(belay, "z")
        prompts = await prompts_of(belay)
    # In either order, the edit of the earlier turn is the one that is left.
    winner = outcomes.index(taken[0]) if places == (1, 1) else places.index(1)
    assert prompts == ["a", f"x{winner}", "z"] == last.text.split()
    assert len(taken) == 1 or places != (1, 1)


async def test_an_imported_turn_can_be_edited(env):
    async with env.worker({"a": recalling()}) as operator:
        belay = operator.as_owner("ann")
        await belay.conversation("c").create(exchange("a", "A", "b", "B"))
        await say(belay, "c")
        first, second, _ = await turns_of(belay)
        assert (await say(belay, "x", replace=second.run_id)).text == "a x"
        assert await prompts_of(belay) == ["a", "x"]
        assert (await say(belay, "y", replace=first.run_id)).text == "y"
        assert await prompts_of(belay) == ["y"]


async def test_a_replaced_turn_is_forked_outside_the_conversation(env):
    async with env.worker({"a": recalling()}) as belay:
        _, dropped = await say(belay, "a"), await say(belay, "b")
        await say(belay, "x", replace=dropped.id)
        fork = await belay.get(dropped.id).resume("c", fork=True)
        assert (await fork.result()).text == "a b c"
        assert await prompts_of(belay) == ["a", "x"]
