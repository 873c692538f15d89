"""Apps in the shapes of real Strands code. What each does under plain Python is the oracle."""

import ast
import asyncio
import signal

import pytest

from tests.gallery.catalog import APPS
from tests.gallery.trial import FOLDER, trial
from tests.support import sized, syntax_of, unique


@pytest.mark.slow
@pytest.mark.parametrize("app", APPS, ids=lambda app: app.name)
async def test_a_script_does_what_it_does_under_python(app, env, tmp_path):
    script, id = FOLDER / f"{app.name}.py", unique()

    async def plain():
        async with trial(env, app, tmp_path / "plain") as it:
            done = await it.python(script)
            assert done.code == 0, done
            return done.out, done.err, it.traces

    async def rolling_over(keep_alive):
        async with trial(env, app, tmp_path / f"rolling-{keep_alive}") as it:
            done = await it.python("tests.gallery.rolling_over", keep_alive, "exec", script)
            assert done.code == 0, done
            return done.out, it.traces

    async def stopped_and_killed():
        async with trial(env, app, tmp_path / "disturbed") as it:
            words = ("exec", "--id", id, script)
            stopped = await it.interrupt(words, id, app.stop, signal.SIGINT)
            assert (stopped.code, "Its work is kept" in stopped.err) == (130, True), stopped
            assert "Traceback" not in stopped.err, stopped
            await it.interrupt(words, f"{id}~2", app.kill, signal.SIGKILL)
            it.sh.forks = False  # The records must match under another hash seed.
            done = await it.sh(*words)
            assert done.code == 0, done
            assert set(done.err.splitlines()) <= set(warnings.splitlines())
            return done.out, it.traces

    out, warnings, traces = await plain()
    # A move is the harder way, so at the small size only every third app is also kept alive.
    stays = [rolling_over(keep_alive=3600)] if app in APPS[:: sized(3, 1)] else []
    (moved_out, moved_traces), (last_out, last_traces), *kept_alive = await asyncio.gather(
        rolling_over(keep_alive=0), stopped_and_killed(), *stays
    )
    assert kept_alive == [(out, traces)] * len(stays)
    assert moved_traces == last_traces == traces
    # After a move the script runs again from its top, and so prints again.
    assert moved_out.strip().splitlines()[-1] == out.strip().splitlines()[-1]
    if app.prints_inside_calls:
        assert last_out.strip().splitlines()[-1] == out.strip().splitlines()[-1]
    else:
        assert last_out == out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "prompt"),
    [
        ("agent_as_tool", "agent", "Is the route safe?"),
        ("graph", "graph", "Plan a climb."),
        ("sequence", "report", "Knots."),
        ("agentcore", "program", "Which knot?"),
    ][:: sized(2, 1)],
)
async def test_a_name_in_a_script_does_what_the_script_does(name, target, prompt, env, tmp_path):
    app, script = next(it for it in APPS if it.name == name), FOLDER / f"{name}.py"
    first, second, target = unique(), unique(), f"{script}:{target}"
    async with trial(env, app, tmp_path / "plain") as it:
        plain, traces = await it.python(script), it.traces
    async with trial(env, app, tmp_path / "disturbed") as it:
        start = ("run", target, prompt, "--id", first)
        stopped = await it.interrupt(start, first, app.stop, signal.SIGINT)
        assert stopped.code == 3, stopped
        resume = ("resume", first, "--worker", target, "--id", second, "--json")
        await it.interrupt(resume, second, app.kill, signal.SIGKILL)
        done = await it.sh(*resume)
        assert (done.code, it.traces) == (0, traces), done
        assert done.json["text"].strip() == plain.out.strip().splitlines()[-1]


def test_every_app_is_tried_and_imports_nothing_from_belay_but_once():
    files = sorted(FOLDER.glob("*.py"))
    assert {file.stem for file in files} == {"common", "mcp_server", *(app.name for app in APPS)}
    imports = {
        ast.unparse(node)
        for file in files
        for node in ast.walk(syntax_of(file))
        if isinstance(node, ast.Import | ast.ImportFrom) and "belay" in ast.unparse(node)
    }
    assert imports == {"from strands_belay import once"}
