"""What a replay of the sample says of changed code. None of this needs a server."""

import json

import pytest
from strands import Agent, tool
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent

from strands_belay import InvalidRequestError
from strands_belay.testing import ScriptedModel, ToolUse
from tests.replay import app
from tests.replay.conftest import SAMPLE


def with_hook(hook, event_type, **options):
    def build():
        (agent := app.support(**options)).add_hook(hook, event_type)
        return agent

    return build


def places(report):
    return [(it.kind, it.step) for it in report.differences]


async def test_the_same_code_has_no_difference_and_neither_model_nor_tool_is_called(
    replay, effects
):
    model = ScriptedModel("Unused.")
    report = await replay("samples/version-1.json", lambda: app.support(model=model))
    assert not report.differences
    assert (report.steps, report.text, report.notes) == (3, "You have $400 back.", [])
    assert (model.calls, effects, report.tools_run) == (0, [], [])


async def test_a_new_system_prompt_is_one_difference_and_the_replay_goes_on(replay):
    report = await replay(SAMPLE, app.mended)
    assert (places(report), report.steps) == ([("system_prompt", 1)], 3)
    assert repr(report.differences[0]).splitlines() == [
        "Step 1: The system prompt differs.",
        *("--- recorded", "+++ now", "@@ -1,2 +1,2 @@", " You handle refunds."),
        *("-Be generous.", "+Never credit more than was paid."),
    ]


async def test_a_changed_tool_is_shown_by_its_name(replay):
    @tool
    def credit(order: str, dollars: int) -> str:
        """Credit at most what was paid."""

    report = await replay(SAMPLE, lambda: app.support(tools=[credit, app.find_order]))
    assert places(report) == [("tools", 1)]
    assert "-credit: Credit the customer.\n+credit: Credit at most" in report.differences[0].diff


async def test_a_new_hook_on_a_result_shows_in_the_next_request(replay):
    def shorten(event):
        event.result["content"] = [{"text": "Hidden."}]

    report = await replay(SAMPLE, with_hook(shorten, AfterToolCallEvent))
    assert places(report) == [("messages", 2)]
    assert '-        "für": "Zoë",' in report.differences[0].diff
    assert "+    Hidden." in report.differences[0].diff


async def test_other_arguments_end_the_replay_and_the_tool_is_not_run(replay, effects):
    def cap(event):
        if event.tool_use["name"] == "credit":
            event.tool_use["input"]["dollars"] = 40

    report = await replay(SAMPLE, with_hook(cap, BeforeToolCallEvent))
    assert (places(report), report.text, effects) == ([("call", 2)], "", [])
    assert '-  "dollars": 400,\n+  "dollars": 40,' in report.differences[0].diff


async def test_an_approval_that_has_gone_and_one_that_is_new(replay):
    gone = await replay(SAMPLE, lambda: app.support(asks=False))
    assert [it.heading for it in gone.differences] == [
        "Step 2: The question 'approve' is no longer asked."
    ]
    new = await replay(SAMPLE, with_hook(lambda it: it.interrupt("sure?"), BeforeToolCallEvent))
    assert [it.heading for it in new.differences] == [
        "Step 1: The question 'sure?' has no recorded answer."
    ]


async def test_code_that_raises_is_a_difference_with_its_traceback(replay):
    def build():
        raise KeyError("region")

    [difference] = (await replay(SAMPLE, build)).differences
    assert difference.kind == "error"
    assert "KeyError: 'region'" in difference.summary and "in build" in difference.diff


async def test_another_model_is_a_note_and_no_difference(replay):
    (model := app.model()).update_config(model_id="newer")
    report = await replay(SAMPLE, lambda: app.support(model=model))
    assert not report.differences
    assert "model was 'scripted', and is 'newer'" in report.notes[0]


async def test_only_a_tool_that_is_named_runs(replay, effects):
    report = await replay(SAMPLE, app.support, run_tools=["find_order", "credti"])
    assert not report.differences
    assert effects == report.tools_run == ["find_order"]
    assert report.notes == ["Named to be run, and never called: credti."]


async def test_a_real_model_takes_over_at_a_step_and_gets_recorded_results(replay, effects):
    model = ScriptedModel("Unused.", ToolUse("find_order", order="123"), "You paid $40.")
    report = await replay(SAMPLE, lambda: app.support(model=model), live=True, from_step=2)
    assert (report.steps, model.calls, report.text, effects) == (1, 2, "You paid $40.", [])
    assert model.last_messages[-1]["content"][0]["toolResult"]["content"][0]["json"]["paid"] == 40
    assert report.live_steps[0].calls == [{"name": "find_order", "input": {"order": "123"}}]
    assert report.live_usage.total_tokens == 30
    assert [it.summary for it in report.differences] == [
        "The call of 'credit' is no longer made.",
        "The answer differs.",
    ]


async def test_a_real_models_new_call_ends_the_replay_with_that_call_shown(replay, effects):
    report = await replay(SAMPLE, lambda: app.support(model=app.model(40)), live=True, from_step=2)
    assert (places(report), effects) == ([("call", 2)], [])
    assert '+  "dollars": 40,' in report.differences[0].diff


async def test_a_real_model_that_never_answers_is_cut_off(replay):
    model = ScriptedModel(ToolUse("find_order", order="123"))
    report = await replay(SAMPLE, lambda: app.support(model=model), live=True)
    assert model.calls == 28
    assert report.differences[-1].summary.endswith("has taken 28 steps, and given no answer.")


async def test_a_step_that_the_run_lacks_is_refused(replay):
    with pytest.raises(InvalidRequestError, match=r"No step 9\. The run took 3"):
        await replay(SAMPLE, app.support, live=True, from_step=9)


async def test_a_prompt_and_a_result_need_be_edited_in_only_one_place(replay, tmp_path):
    text = SAMPLE.read_text(encoding="utf-8")
    assert (text.count("Zoë"), text.count("It came broken")) == (1, 1)
    file = tmp_path / "run.json"
    file.write_text(text.replace("Zoë", "X").replace("It came broken", "Hello"), encoding="utf-8")
    assert not (await replay(file, app.support)).differences


async def test_a_replay_imports_nothing_that_its_file_names(replay, tmp_path, monkeypatch):
    (tmp_path / "named_in_the_file.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    run = json.loads(SAMPLE.read_bytes())
    added = {"added_tools": {"extra": "named_in_the_file"}}
    run["earlier"] = {"threads": {"": {"values": {"manager": {}, **added}}}}
    run["events"][1] |= {"raised": "named_in_the_file:Error"}
    run["events"][1]["changes"] = [{"keys": ["added_tools"], "put": added}]
    (file := tmp_path / "run.json").write_text(json.dumps(run))
    report = await replay(file, app.support)
    assert (places(report), report.steps) == ([("tools", 1)], 3)
    assert not (tmp_path / "ran").exists()


async def test_an_agent_object_can_be_replayed_twice(replay):
    agent = Agent(model=app.model(), tools=[app.find_order, app.credit], system_prompt=app.PROMPT)
    for _ in range(2):
        assert places(await replay(SAMPLE, agent)) == [("question", 2)]
    assert agent.messages == []
