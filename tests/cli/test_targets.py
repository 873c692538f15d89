"""`script.py:name`, where the name is that of an agent, a factory or a program."""

import signal
import sys

import pytest

from strands_belay.cli.dispatch import dispatch
from strands_belay.cli.runtime.apps import load_app
from tests.support import unique

SCRIPT = """
import pathlib, sys, time
from strands import Agent, tool
from strands_belay import AgentSpec, RunContext
from strands_belay.testing import ScriptedModel, ToolUse

@tool
def wait() -> str:
    "Wait while the file `hold` exists."
    while pathlib.Path("hold").exists():
        time.sleep(0.01)
    return "ok"

def answer(messages):
    return f"{__name__} heard {messages[0]['content'][0]['text']}"

def build(model=None):
    return Agent(model=ScriptedModel(ToolUse("wait"), answer), tools=[wait])

def by_name(run): return build()
def by_type(it: RunContext): return build()
def program(prompt): return str(agent(prompt)).strip().upper()
def with_default(prompt="hi"): return program(prompt)
async def with_context(question, run: RunContext): return f"heard {question}"
def entrypoint(payload): ...
def two(a, b, c): ...

class Subclass(Agent):
    def __init__(self, name="sub"):
        super().__init__(model=ScriptedModel(answer), name=name)

agent, spec, number = build(), AgentSpec(program), 7

if __name__ == "__main__":
    sys.exit("Only Python runs this.")
"""


def write(folder, name="one"):
    (folder / f"{name}.py").write_text(SCRIPT)


@pytest.fixture
def here(bare, monkeypatch):
    """The name of a script that this process may import."""
    write(bare.folder, name := unique("script").replace("-", "_"))
    monkeypatch.chdir(bare.folder)
    monkeypatch.setattr("os.environ", bare.variables)
    monkeypatch.setattr("sys.path", list(sys.path))
    return f"{name}.py"


@pytest.mark.parametrize(
    "name",
    [
        *("agent", "build", "by_name", "by_type", "Subclass"),
        *("program", "with_default", "with_context", "spec"),
    ],
)
async def test_a_name_is_run_as_what_it_is(name, env, here):
    async with env.worker(load_app(f"{here}:{name}").plugin) as belay:
        result = await (await belay.start(name, "hello")).result()
    assert result.text.lower().endswith("heard hello"), result


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run {} hello", ":NAME, of: answer, build, "),
        ("run {} hello", "`belay exec` runs a whole script"),
        ("run {}:agnet hello", "no such agent or function"),
        ("run {}:number hello", "is of type int"),
        ("run {}:two hello", "must take the prompt"),
        ("run {}:agent other hello", "No agent named 'other'"),
        ("dev {}:entrypoint", 'program = lambda prompt: entrypoint({"prompt": prompt})'),
        ("run strands_belay.demo", "Give the name of an agent"),
    ],
)
def test_a_wrong_name_is_refused_with_the_way_out(line, cause, here, capsys):
    assert dispatch(line.format(here).split()) == 2
    [said] = capsys.readouterr().err.splitlines()
    assert cause in said


async def test_a_factory_and_a_program_run_by_name(sh):
    write(sh.folder)
    built = await sh("run", "one.py:build", stdin=b"piped")
    assert (built.code, built.out) == (0, "one heard piped\n")
    called = await sh("run", "one.py:program", "hello")
    assert (called.code, called.out) == (0, "ONE HEARD HELLO\n")


async def test_chat_takes_a_name(sh):
    write(sh.folder)
    done = await sh("chat", "one.py:agent", stdin=b"hello\n")
    assert (done.code, done.out) == (0, "one heard hello\n")


async def test_a_call_at_import_is_pointed_out(sh):
    (sh.folder / "eager.py").write_text(f"{SCRIPT}\nagent('at import')\n")
    done = await sh("run", "eager.py:agent", "hello")
    assert (done.code, done.out) == (0, "eager heard at import\n")
    assert "eager.py called 'agent' as it was imported" in done.err


async def test_two_scripts_do_not_take_each_others_runs(sh):
    write(sh.folder, "one")
    write(sh.folder, "two")
    left = await leave_a_run_open(sh, "run", "one.py:agent", "first", "--id", id := unique())
    other = await sh("run", "two.py:agent", "second")
    assert (other.code, other.out) == (0, "two heard second\n")
    taken = await sh("run", "two.py:agent", "first", "--id", id)
    taken.assert_one_line(2, "taken by a different request")
    again = await sh(*left)
    assert (again.code, again.out) == (0, "one heard first\n")


async def leave_a_run_open(sh, *words):
    (hold := sh.folder / "hold").touch()
    running = await sh.start(*words)
    await running.logged("> wait")
    await running.kill()
    hold.unlink()
    return words


async def test_another_terminal_stops_a_scripts_run_by_its_id_alone(sh):
    write(sh.folder)
    (sh.folder / "hold").touch()
    running = await sh.start("run", "one.py:agent", "hello", "--id", id := unique())
    await running.logged("> wait")
    assert (await sh("status", id, "--json")).json["status"] == "running"
    assert (await sh("stop", id)).code == 0
    assert (await running.ended()).code == 3
    suggested = running.err.rpartition("Carry on with: belay ")[2].split()
    resumed = await sh(*suggested)
    assert (resumed.code, resumed.out) == (0, "one heard hello\n")


@pytest.mark.slow
async def test_dev_serves_a_name_and_will_not_take_another_scripts_open_run(bare):
    write(bare.folder, "one")
    write(bare.folder, "two")
    dev = await bare.start("dev", "one.py:agent", "--no-gateway")
    await dev.logged("Working on the task queue 'belay' with: agent")
    done = await bare("start", "agent", "hello", "--watch")
    assert (done.code, done.out) == (0, "one heard hello\n")
    assert (await dev.ended(signal.SIGINT)).code == 0

    assert (await bare("start", "agent", "later", "--id", "left")).code == 0
    refused = await bare("dev", "two.py:agent", "--no-gateway")
    assert refused.code == 2
    assert "one.py:agent has left the run 'left' open" in refused.err
