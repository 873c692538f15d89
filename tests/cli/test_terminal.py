"""What a person sees and types, in an emulated terminal."""

from tests.cli.shell import APP
from tests.support import next_event, unique

CTRL_C, CTRL_D, ENTER = "\x03", "\x04", "\r"


async def test_chat_keeps_the_conversation_through_ctrl_c_and_a_rejoin(sh):
    chat = ("chat", APP, "echo", "--conversation", unique("talk"))
    first = sh.terminal(*chat)
    await first.asks("you>")
    first.type("hang" + ENTER)
    await first.shows("Heard: hang")
    first.type(CTRL_C)
    await first.shows("stopped (request: Ctrl-C)")
    await first.asks("you>")
    first.type("never mind" + CTRL_C)
    await first.shows("Ctrl-D leaves.\nyou>")
    first.type(CTRL_D)
    assert await first.ended() == 0
    assert first.text.count("Heard: hang") == 1

    again = sh.terminal(*chat)
    await again.shows("user: hang\nassistant: Heard: hang\nyou>")
    again.type("two" + ENTER)
    await again.shows("you> two\nHeard: hang | two\nyou>")


async def test_run_draws_a_pipelines_tree_and_asks_a_childs_question(sh, latch):
    terminal = sh.terminal("run", APP, "review", "go", *latch.flag)
    await terminal.shows(
        "team  running  3 steps  45 tokens\n"
        "   ├─ planner  completed  1 step\n"
        "   └─ doer  running  2 steps\n"
        "      └─ hold() holding 1/2"
    )
    terminal.type("typed too soon" + ENTER)
    latch.open()
    await terminal.shows('Question q1 (approve): {"pay": 5}\nanswer>')
    terminal.type("yes" + ENTER)
    assert await terminal.ended() == 0
    assert "\nReviewed. Got 'yes'\nreview  completed" in terminal.text
    assert "hold()" not in terminal.text


async def test_ctrl_c_at_a_question_stops_the_run_and_hostile_text_stays_text(sh):
    terminal = sh.terminal("run", APP, "hostile", "go")
    await terminal.asks("answer>")
    terminal.type(CTRL_C)
    assert await terminal.ended() == 3
    assert terminal.screen.title == ""
    assert not terminal.screen.cursor.hidden
    assert "Ctrl-C stops it" in terminal.text
    assert r"\x1b[2J\x9b31m[bold red]markup[/nope] :smile:" in terminal.text
    assert r"\u202e" in terminal.text.replace("\n", "")


async def test_watch_shows_a_reply_taller_than_the_screen_once(served):
    words = [f"word{number}" for number in range(800)]
    run = await served.belay.start("echo", [{"text": " ".join(words)}, {"text": "hang"}])
    await next_event(run, "text")
    terminal = served.terminal("watch", run.id)
    await terminal.shows("hang\necho  running")
    await run.stop()
    assert await terminal.ended() == 3
    assert terminal.text.split()[:804] == ["Heard:", *words, "|", "hang", "Run"]
