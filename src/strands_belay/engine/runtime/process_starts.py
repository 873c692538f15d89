"""Wraps each way in which Python starts a process, to tell the current call of it.

Outside a call each wrapper only calls the original. Inside one, a process differs by one variable
in its environment. It keeps its process group and its terminal, so Ctrl-C and prompts still work.
"""

import asyncio
import functools
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.pool import Pool, ThreadPool
from multiprocessing.process import BaseProcess
from typing import Any

from strands_belay.engine.internals import mcp_clients, process_pools
from strands_belay.engine.runtime.monitor import GRACE_SECONDS, MARK_VARIABLE
from strands_belay.engine.runtime.monitor_link import monitor_link
from strands_belay.engine.runtime.processes import Starter, current_starter, starter_here
from strands_belay.engine.runtime.thread_pools import set_in_its_context, wrap
from strands_belay.engine.runtime.threads import Interrupted

_ENV_POSITION = 10
"""Of `env` among the arguments of `Popen`."""
_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")

_makers: weakref.WeakKeyDictionary[Any, Starter] = weakref.WeakKeyDictionary()
"""Who made each `ProcessPoolExecutor` that was made in a call."""
_opened_in_calls: weakref.WeakSet[Any] = weakref.WeakSet()
_forking = threading.local()


def watch_process_starts() -> None:
    """Patch the standard library for the process."""
    if os.name != "posix":
        return
    wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
        (subprocess.Popen, "__init__", _open),
        (os, "system", _system),
        (os, "fork", _fork),
        (os, "forkpty", _fork),
        (os, "posix_spawn", _spawn),
        (os, "posix_spawnp", _spawn),
        (BaseProcess, "start", _start_process),
        (Pool, "__init__", _make_pool),
        (ProcessPoolExecutor, "__init__", _make_executor),
        (asyncio.BaseEventLoop, "run_in_executor", _run_in_executor),
    ]
    for owner, name, wrapper in wrappers:
        setattr(owner, name, _in_calls(getattr(owner, name), wrapper))
    wrap(subprocess.Popen, "kill", _after_the_grace)
    wrap(ProcessPoolExecutor, "submit", _for_its_maker)
    monitor_link.close_in_forks()
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_release_signals, after_in_child=_leave_the_worker
    )


def _in_calls(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if (starter := starter_here()) is None:
            return original(*args, **kwargs)
        return wrapper(starter, original, *args, **kwargs)

    return function


@contextmanager
def _starting_as(starter: Starter | None) -> Iterator[None]:
    token = current_starter.set(starter)
    try:
        yield
    finally:
        current_starter.reset(token)


def _marked(environment: Mapping[Any, Any] | None, starter: Starter) -> dict[Any, Any]:
    """Descendants inherit the mark, so they are found even after their parent has exited."""
    return {**(os.environ if environment is None else environment), MARK_VARIABLE: starter.mark}


def _open(starter: Starter, init: Any, popen: Any, /, *args: Any, **kwargs: Any) -> None:
    with _starting_as(None):  # Popen may call `os.posix_spawn`, which is wrapped too.
        if mcp_clients.is_starting_a_server():
            init(popen, *args, **kwargs)
            return
        if len(args) > _ENV_POSITION:
            before, (environment, *after) = args[:_ENV_POSITION], args[_ENV_POSITION:]
            args = (*before, _marked(environment, starter), *after)
        else:
            kwargs["env"] = _marked(kwargs.get("env"), starter)
        with starter.processes.starting(starter) as add:
            init(popen, *args, **kwargs)
            add(popen.pid)
    _opened_in_calls.add(popen)


def _after_the_grace(kill: Any, popen: Any) -> None:
    """`subprocess.run` kills its process on any exception, which would cut its clean-up short."""
    if isinstance(sys.exception(), Interrupted) and popen in _opened_in_calls:
        with suppress(subprocess.TimeoutExpired):
            popen.wait(GRACE_SECONDS)
    kill(popen)


def _system(starter: Starter, system: Any, /, command: Any) -> int:
    """C's `system` does not tell its process's id, and makes the whole worker ignore Ctrl-C."""
    sys.audit("os.system", command := os.fsencode(command))
    return os.waitpid(os.posix_spawn("/bin/sh", [b"sh", b"-c", command], os.environ), 0)[1]


def _spawn(starter: Starter, spawn: Any, path: Any, argv: Any, env: Any, /, **options: Any) -> int:
    with starter.processes.starting(starter) as add:
        pid: int = spawn(path, argv, _marked(env, starter), **options)
        add(pid)
    return pid


def _fork(starter: Starter, fork: Any, /) -> Any:
    """`fork` gives the child's id, and `forkpty` a pair that begins with it."""
    with starter.processes.starting(starter) as add:
        result = fork()
        if pid := result[0] if isinstance(result, tuple) else result:
            add(pid)
        else:
            os.environ[MARK_VARIABLE] = starter.mark
    return result


class _SetsMark:
    """Sets the mark in the process that unpickles it, as a spawned one does its `Process`."""

    def __init__(self, mark: str) -> None:
        self._mark = mark

    def __reduce__(self) -> tuple[Any, ...]:
        return os.putenv, (MARK_VARIABLE, self._mark)


def _start_process(starter: Starter, start: Any, process: Any, /) -> None:
    """The fork server and the resource tracker, which runs share, start by no wrapped function."""
    process._belay_mark = _SetsMark(starter.mark)
    with starter.processes.starting(starter) as add:
        start(process)
        add(process.pid)


def _make_pool(starter: Starter, init: Any, pool: Any, /, *args: Any, **kwargs: Any) -> None:
    if not isinstance(pool, ThreadPool):
        close = functools.partial(process_pools.close, weakref.ref(pool))
        starter = Starter(starter.processes, starter.task, close)
    with _starting_as(starter):
        init(pool, *args, **kwargs)


def _make_executor(starter: Starter, init: Any, pool: Any, /, *args: Any, **kwargs: Any) -> None:
    init(pool, *args, **kwargs)
    _makers[pool] = starter


def _for_its_maker(submit: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An executor starts its processes when it is first used, but they serve all of its users."""
    with _starting_as(_makers.get(pool)):
        return submit(pool, *args, **kwargs)


def _run_in_executor(
    starter: Starter, run: Any, loop: Any, executor: Any, func: Any, *args: Any
) -> Any:
    """A thread starts processes for the task that gave it its job."""
    set_in_its_context(func, current_starter, starter)
    with _starting_as(starter):
        return run(loop, executor, func, *args)


def _hold_signals() -> None:
    """A child can be terminated before it has run a line, and so before `_leave_the_worker`."""
    numbers = [getattr(signal, name) for name in _STOP_SIGNALS]
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _leave_the_worker() -> None:
    """A fork inherits asyncio's handlers, which pass each signal on to the worker's event loop.

    The child would then ignore SIGTERM, and the worker would drain in its place.
    """
    try:
        if starter := current_starter.get():
            starter.processes.disown()
        for number in (getattr(signal, name) for name in _STOP_SIGNALS):
            if getattr(signal.getsignal(number), "__module__", "").startswith("asyncio."):
                signal.set_wakeup_fd(-1)
                is_ctrl_c = number == signal.SIGINT
                signal.signal(number, signal.default_int_handler if is_ctrl_c else signal.SIG_DFL)
    finally:
        _release_signals()
