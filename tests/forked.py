"""What `Process.fork` imports once, and how each of its processes begins."""

import gc
import os
import runpy
import sys
from importlib import import_module

_SLOW_IMPORTS = (
    "strands.multiagent",
    "strands_belay.testing",
    "strands_belay.cli.dispatch",
    "boto3",
)

if "pytest" not in sys.modules:
    for name in _SLOW_IMPORTS:
        import_module(name)
    gc.freeze()


def main(outputs, folder, variables, words):
    os.dup2(outputs[0].fileno(), 1)
    os.dup2(outputs[-1].fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for pipe in outputs:
        pipe.close()
    # The inherited streams were made for the test run's own outputs, which may be files.
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    import_module("strands_belay.cli.output").stdout = sys.stdout
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    import_module("tests.production").imitate_if_asked()
    sys.argv = words
    if words[0].endswith(".py"):
        sys.path.insert(0, os.path.dirname(words[0]))
        runpy.run_path(words[0], run_name="__main__")
    else:
        sys.path.insert(0, folder)
        runpy.run_module(words[0], run_name="__main__")
