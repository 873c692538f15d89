"""Runs a script's code as `python script.py` would, as often as its run starts it from the top."""

import asyncio
import builtins
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from strands_belay.app.spec import ProgramSpec, RunContext, ToolPolicy
from strands_belay.cli import exits, output
from strands_belay.cli.scripts.stdin import ScriptInput
from strands_belay.cli.scripts.stdout import ScriptOutput
from strands_belay.contract.errors import BelayError, InvalidRequestError
from strands_belay.engine.internals import script_threads

_COMMANDS_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def read_script(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InvalidRequestError(f"Cannot read the script {path}: {error.strerror}.") from None


class Script:
    def __init__(self, source: bytes, argv: Sequence[str]) -> None:
        """The first of `argv` is the script's path. This raises what `compile` does."""
        code = compile(source, os.path.abspath(argv[0]), "exec", dont_inherit=True)
        self.run_id: str | None = None
        """The only run that may execute the script. The command sets it."""
        # With no stdout, Python prints nothing and raises nothing.
        self.stdout = ScriptOutput(sys.stdout or open(os.devnull, "w"))  # noqa: SIM115
        self.stdin = ScriptInput(sys.stdin or output.stdout, self.stdout)
        self._code, self._argv = code, argv
        self._folder = Path(code.co_filename).resolve().parent
        self._raised: BaseException | None = None
        """What ended the latest pass, if that was not the script's last line."""

    def spec(self, *, asks: bool, retried_tools: Sequence[str] = ()) -> ProgramSpec:
        return ProgramSpec(
            self.run,
            tools={name: ToolPolicy(on_crash="retry") for name in retried_tools},
            text_interval=None,
            prints=True,
            returns_interrupts=not asks,
        )

    def take_over_the_process(self) -> None:
        """The changes last until the process exits, for the script's `atexit` functions."""
        stdout: Any = self.stdout
        sys.stdin, sys.stdout, builtins.input = self.stdin, stdout, self.stdin.input
        _keep_signals_for_the_command()
        # The first entry is the folder of the `belay` command, which is not the script's business.
        self._path = [str(self._folder), *sys.path[0 if sys.flags.safe_path else 1 :]]
        self._directory, self._variables = os.getcwd(), dict(os.environ)
        self._modules = dict(sys.modules)

    def run(self, prompt: Any, run: RunContext) -> None:
        """Run a script."""
        if run.run_id != self.run_id:
            raise InvalidRequestError("Only `belay exec` can start a script or carry it on.")
        main = self._begin_pass()
        try:
            try:
                exec(self._code, vars(main))
            except SystemExit as exit:
                if exit.code not in (None, 0):
                    raise
            script_threads.wait_for_other_threads()
        except asyncio.CancelledError:
            raise
        except Exception as error:
            self._raised = error
            raise
        except BaseException as error:
            # With the error that the script was handling as the cause, a call that raised it is
            # made again when the run carries on.
            self._raised = error
            raise BelayError(f"The script raised {error!r}.") from error.__context__

    def report_error(self) -> int | None:
        """If the script raised, print what Python would, and return Python's exit code."""
        if (error := self._raised) is None:
            return None
        if isinstance(error, SystemExit):
            if isinstance(error.code, int):
                return error.code
            print(error.code, file=sys.stderr)
            return exits.FAILED
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code is not self._code:
            frames = frames.tb_next
        last = frames
        while last and last.tb_next:
            if last.tb_next.tb_frame.f_code is ScriptOutput.write.__code__:
                last.tb_next = None  # Python's own stdout has no frame.
            last = last.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        is_ctrl_c = isinstance(error, KeyboardInterrupt)
        return exits.signalled(signal.SIGINT) if is_ctrl_c else exits.FAILED

    def _begin_pass(self) -> ModuleType:
        """Put the process back as a new one would be, and return an empty `__main__`."""
        self._raised = None
        self.stdout.begin_pass()
        self.stdin.begin_pass()
        sys.argv, sys.path[:] = list(self._argv), self._path
        os.chdir(self._directory)
        for name in os.environ.keys() - self._variables.keys():
            del os.environ[name]
        os.environ.update(self._variables)
        # The script's own modules can hold state, or call an agent as they are imported.
        for name, module in list(sys.modules.items()):
            if name not in self._modules and self._is_beside_the_script(module):
                del sys.modules[name]
        script_threads.start_threads_as_the_main_thread_does()
        asyncio.set_event_loop(asyncio.new_event_loop())
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = file = self._code.co_filename
        main.__loader__ = SourceFileLoader("__main__", file)
        vars(main).update(__builtins__=builtins, __cached__=None)
        return main

    def _is_beside_the_script(self, module: object) -> bool:
        """Whether it was found through the script's folder, and not in a virtual environment."""
        fields = getattr(module, "__dict__", {})
        file, top = str(fields.get("__file__")), str(fields.get("__name__")).partition(".")[0]
        place = str(self._folder / top)
        return file.endswith(".py") and (file == f"{place}.py" or file.startswith(f"{place}/"))


def _keep_signals_for_the_command() -> None:
    """Only the main thread may set a handler. A script that tries must not fail for that alone."""
    set_handler, refused = signal.signal, set()

    def ignoring(number: Any, handler: Any, /) -> Any:
        if threading.current_thread() is threading.main_thread() or number not in _COMMANDS_SIGNALS:
            return set_handler(number, handler)
        if number not in refused:
            refused.add(number)
            output.note(
                f"Belay handles {signal.Signals(number).name}, so the script's handler is not set."
            )
        return signal.getsignal(number)

    setattr(signal, "signal", ignoring)  # noqa: B010
