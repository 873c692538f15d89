"""`belay exec`. `tests/gallery` stops and kills it in many shapes of script."""

import shlex
import signal
import sys
from subprocess import PIPE

import pytest

from strands_belay.cli.dispatch import dispatch
from tests.processes import Process
from tests.support import unique

HEAD = """
import os, pathlib, sys, time
from strands import Agent, tool
from strands.vended_interventions.hitl import HumanInTheLoop
from strands_belay.testing import ScriptedModel, ToolUse

@tool
def pay() -> str:
    "Pay, and leave a mark."
    with open("paid", "a") as file:
        file.write("x")
    return "paid"

def payer(**options):
    return Agent(model=ScriptedModel(ToolUse("pay"), "Done."), tools=[pay], **options)

def hold():
    print("holding", file=sys.stderr, flush=True)
    while os.path.exists("hold"):
        time.sleep(0.01)
"""
ASKS = "print('Before.')\npayer(interventions=[HumanInTheLoop()])('Pay.')\n"


class Script:
    def __init__(self, sh, body, name="script.py", *, flags=()):
        self.file, self.hold, self.id = sh.folder / name, sh.folder / "hold", unique()
        self.file.write_text(HEAD + body)
        self.words = ("exec", "--id", self.id, *flags, name)

    @property
    def payments(self):
        paid = self.file.with_name("paid")
        return len(paid.read_text()) if paid.exists() else 0


async def python(sh, *words):
    process = await Process.start(sys.executable, *words, cwd=sh.folder, stderr=PIPE)
    return await process.ended()


async def test_a_script_sees_and_prints_what_it_does_under_python(sh):
    sh.forks = False
    (sh.folder / "beside.py").write_text("NAME = 'beside'\n")
    script = Script(
        sh,
        "import asyncio, atexit, beside, logging, threading\n"
        "logging.basicConfig(stream=sys.stdout, level=logging.WARNING)\n"
        "atexit.register(print, 'At exit.')\n"
        "print(__name__, __file__, sys.argv, sys.path[0], beside.NAME, 'é')\n"
        "payer()('Pay.')\n"
        "asyncio.run(payer().invoke_async('Pay.'))\n"
        "logging.warning('Logged.')\n"
        "threading.Timer(0.2, print, ['After the last line.']).start()\n",
    )
    script.file.write_bytes(b"\xef\xbb\xbf" + script.file.read_bytes().replace(b"\n", b"\r\n"))
    arguments = ["--id", "--help", "--", "two words", "-"]
    plain = await python(sh, "script.py", *arguments)
    done = await sh(*script.words, *arguments)
    assert (done.code, done.out, done.err) == (0, plain.out, "")
    assert (plain.out.count("Done."), script.payments) == (2, 4)


@pytest.mark.parametrize("ending", ["sys.exit(7)", "sys.exit('No good.')", "{}['missing']"])
async def test_an_error_ends_as_under_python_and_the_mended_script_carries_on(sh, ending):
    script = Script(sh, f"payer()('Pay.')\n{ending}\n")
    plain, failed = await python(sh, "script.py"), await sh(*script.words)
    assert (failed.code, failed.out) == (plain.code, plain.out)
    assert failed.err.startswith(f"{plain.err}Its work is kept. Carry on with: belay exec --id")

    script.file.write_text(script.file.read_text().replace(ending, "print('Mended.')"))
    mended = await sh(*shlex.split(failed.err.rpartition("Carry on with: belay ")[2]))
    assert (mended.code, mended.out, script.payments) == (0, f"{plain.out}Mended.\n", 2)


async def test_an_id_is_for_one_command_at_a_time_and_for_one_script(sh):
    script, other = Script(sh, "payer()('Pay.')\nhold()\n"), Script(sh, "print(1)", "other.py")
    script.hold.touch()
    running = await sh.start(*script.words)
    await running.logged("holding")
    (await sh(*script.words)).assert_one_line(2, "Another `belay exec` is running")
    await running.kill()
    script.hold.unlink()

    assert (await sh(*other.words)).out == "1\n"
    (await sh("exec", "--id", script.id, "other.py")).assert_one_line(2, "belongs to the script")
    (await sh(*script.words, "more")).assert_one_line(2, "with other arguments")
    assert ((await sh(*script.words)).code, script.payments) == (0, 1)
    (await sh(*script.words)).assert_one_line(0, "has completed")


async def test_ctrl_c_sigterm_and_a_stop_from_elsewhere_each_keep_the_work(sh):
    script = Script(sh, "payer()('Pay.')\nhold()\nprint('The end.')\n")
    script.hold.touch()

    async def holding():
        running = await sh.start(*script.words)
        await running.logged("holding")
        return running

    running = await holding()
    assert (await sh("stop", script.id)).code == 0
    assert (await running.ended()).code == 3
    running = await (await holding()).ended(signal.SIGINT)
    assert (running.code, "Carry on with" in running.err) == (130, True)
    (running := await holding()).signal(signal.SIGTERM)
    await running.logged("Leaving. Carry on with")
    assert (await running.ended(signal.SIGTERM)).code == 128 + signal.SIGTERM
    script.hold.unlink()
    done = await sh(*script.words)
    assert (done.code, done.out.endswith("The end.\n"), script.payments) == (0, True, 1)


async def test_a_budget_stops_a_script(sh):
    script = Script(sh, "payer()('Pay.')\npayer()('Pay again.')\n")
    stopped = await sh("exec", "--max-steps=2", *script.words[1:])
    assert (stopped.code, script.payments) == (3, 1)
    assert ((await sh(*script.words)).code, script.payments) == (0, 2)


async def test_a_script_that_asks_something_new_gets_a_question_and_a_command_that_works(sh):
    script = Script(sh, "payer()(f'Pay as {os.getpid()}.')\nsys.exit(9 * os.path.exists('hold'))\n")
    script.hold.touch()
    assert (await sh(*script.words)).code == 9
    script.hold.unlink()
    changed = await sh(*script.words)
    assert (changed.code, script.payments) == (5, 1)
    assert "script.py:21" in changed.err and "The prompt was 'Pay as " in changed.err
    command = changed.err[changed.err.index("belay exec --answer") :].splitlines()[0]
    done = await sh(*shlex.split(command.replace("ANSWER", "use_recorded"))[1:])
    assert (done.code, script.payments) == (0, 1)


async def test_a_script_answers_its_own_interrupts_and_acts_on_one_answer_across_a_crash(sh):
    script = Script(
        sh,
        "agent = payer(interventions=[HumanInTheLoop()], callback_handler=None)\n"
        "[asked] = agent('Pay.').interrupts\n"
        "agent([{'interruptResponse': {'interruptId': asked.id, 'response': input('Mine? ')}}])\n"
        "Agent(model=ScriptedModel(str(os.getpid())))('Decide.')\n"
        "sys.stdout.flush()\n"
        "os.path.exists('hold') and os._exit(9)\n",
    )
    script.hold.touch()
    crashed = await sh(*script.words, stdin=b"yes\n")
    script.hold.unlink()
    done = await sh(*script.words, stdin=b"yes\n")
    assert (crashed.code, done.code, script.payments) == (9, 0, 1)
    assert crashed.out == done.out and done.out.startswith("Mine? ")


@pytest.mark.parametrize("flags", [[], ["--retry", "wait"]])
async def test_a_carry_on_lists_the_calls_that_were_cut_short(sh, flags):
    body = (
        "wait = tool(hold, name='wait', description='Wait.')\n"
        "Agent(model=ScriptedModel(ToolUse('wait'), 'Done.'), tools=[wait])('Wait.')\n"
    )
    (script := Script(sh, body, flags=flags)).hold.touch()
    running = await sh.start(*script.words)
    await running.logged("holding")
    await (running.kill() if flags else running.ended(signal.SIGINT))
    script.hold.unlink()
    done = await sh(*script.words)
    fate = "runs again" if flags else "may have taken effect"
    assert f"wait was cut short, and {fate}." in done.err
    assert (done.code, "holding" in done.err) == (0, bool(flags))


async def test_a_closed_stdout_ends_the_command_as_it_ends_python(sh):
    script = Script(sh, "payer(callback_handler=None)('Pay.')\nwhile True:\n    print('More.')\n")

    async def into_head(*words):
        line = f"set -o pipefail; {shlex.join([sys.executable, *words])} | head -n 1"
        process = await Process.start(
            "bash", "-c", line, cwd=sh.folder, env=sh.variables, stderr=PIPE
        )
        return await process.ended()

    plain, done = (
        await into_head("script.py"),
        await into_head("-m", "strands_belay", *script.words),
    )
    assert "BrokenPipeError" in plain.err
    said, _, advice = done.err.partition("Its work is kept.")
    assert (done.code, said) == (plain.code, plain.err)
    assert advice.count("\n") == 1


async def test_what_was_typed_is_not_asked_for_again_after_a_kill(sh):
    script = Script(sh, "payer()(name := input('Name? '))\nprint(name, input('Town? '))\n")
    first = sh.terminal(*script.words)
    await first.asks("Name?")
    first.type("Ada\r")
    await first.asks("Town?")
    first.child.kill(signal.SIGKILL)
    await first.ended()

    second = sh.terminal(*script.words)
    await second.asks("Town?")
    second.type("\x03")
    assert await second.ended() == 130

    third = sh.terminal(*script.words)
    await third.asks("Town?")
    third.type("Leeds\r")
    assert (await third.ended(), script.payments) == (0, 1)
    assert third.text.startswith("Name? Ada\n")
    assert third.text.endswith("Town? Leeds\nAda Leeds")


async def test_an_approval_is_asked_at_the_terminal_and_nothing_prints_twice(sh):
    script = Script(sh, ASKS, flags=["--ask"])
    terminal = sh.terminal(*script.words)
    await terminal.shows("Question q1")
    await terminal.asks(">")
    assert script.payments == 0
    terminal.type("yes\r")
    assert (await terminal.ended(), script.payments) == (0, 1)
    assert [terminal.text.count(it) for it in ("Before.", "Tool #1: pay", "Done.")] == [1, 1, 1]


@pytest.mark.parametrize(("answer", "payments"), [("yes", 1), ("no", 0)])
async def test_piped_lines_are_the_scripts_and_approve_nothing(sh, answer, payments):
    script = Script(sh, f"print(input())\n{ASKS}", flags=["--ask"])
    left = await sh(*script.words, stdin=b"mine\nyes\n")
    assert (left.code, left.out.startswith("mine\nBefore.\n"), script.payments) == (5, True, 0)
    command = left.err[left.err.index("belay exec --answer") :].splitlines()[0]
    done = await sh(*shlex.split(command.replace("ANSWER", answer))[1:], stdin=b"mine\n")
    assert (done.code, done.out.endswith("Done.\n"), script.payments) == (0, True, payments)


async def test_strands_own_prompt_for_approval_reads_the_terminal(sh):
    script = Script(sh, "payer(interventions=[HumanInTheLoop(ask='stdio')])('Pay.')\n")
    first = sh.terminal(*script.words)
    await first.asks("(y/n):")
    first.type("\x03")
    assert (await first.ended(), script.payments) == (130, 0)

    script = Script(sh, "payer(interventions=[HumanInTheLoop(ask='stdio')])('Pay.')\n")
    second = sh.terminal(*script.words)
    await second.asks("(y/n):")
    second.type("y\r")
    assert (await second.ended(), script.payments) == (0, 1)


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("exec", 2, "SCRIPT"),
        ("exec missing.py", 2, "Cannot read the script missing.py"),
        ("exec .", 2, "Is a directory"),
        ("exec broken.py", 1, "SyntaxError"),
        ("exec --id a~2 broken.py", 2, "no '~'"),
        ("exec --answer yes broken.py", 2, "QUESTION=TEXT"),
        ("exec --max-steps 0 broken.py", 2, "at least 1"),
        ("exec --idd a broken.py", 2, "--idd"),
    ],
)
def test_bad_input_needs_no_server(line, code, cause, bare, monkeypatch, capsys):
    (bare.folder / "broken.py").write_text("def\n")
    monkeypatch.chdir(bare.folder)
    monkeypatch.setattr("os.environ", bare.variables)
    assert dispatch(line.split()) == code
    assert cause in capsys.readouterr().err
    assert not bare.data.exists()
