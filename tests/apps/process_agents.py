"""An agent whose tools start processes. A run's context gives a tool's name and its input."""

import multiprocessing
import signal
import subprocess
import time

from strands import Agent, tool

from strands_belay import BelayPlugin, RunContext
from strands_belay.testing import ScriptedModel, ToolUse
from tests.apps.process_trees import WAYS, tree


@tool
def build(way: str, folder: str, first: str = ":") -> str:
    """Wait for a tree of processes."""
    WAYS[way](tree(folder, first))
    return "Built."


@tool
def serve() -> str:
    """Leave a process running."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return str(subprocess.Popen(["sleep", "600"], **quiet).pid)


@tool
def end_children() -> str:
    """Terminate forks, as soon as each has started."""
    codes = set()
    for _ in range(10):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])
        child.start()
        child.terminate()
        child.join()
        codes.add(signal.Signals(-child.exitcode).name)
    return " ".join(codes)


def calling(run: RunContext):
    [(name, input)] = run.context.items()
    model = ScriptedModel(ToolUse(name, **input), "Done.")
    return Agent(model=model, tools=[build, serve, end_children])


plugin = BelayPlugin({"calling": calling})
