"""Lets work in another thread or task know which run started it, and from where.

Thread pools and threads do not copy context variables, so an agent that runs in one would escape
its run's stop and budget. Only Belay's own variables are carried over. A thread belongs to the run
that starts it, and a pool's job to the run that submits it.
"""

import asyncio
import contextvars
import functools
import itertools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from types import FrameType
from typing import Any, TypeVar

from strands_belay.engine.internals.agent_internals import SYNC_CALLS
from strands_belay.engine.internals.futures import order_finished_futures
from strands_belay.engine.runtime.branches import Branch, BranchKind, current_branch, package_of
from strands_belay.engine.runtime.raising import start_thread

T = TypeVar("T")

_variables: list[contextvars.ContextVar[Any]] = [current_branch]
_STARTS_SHARED_THREADS = {"asyncio", "concurrent", "multiprocessing", "strands", "strands_belay"}
"""The threads that these packages start, such as a pool's, go on to serve other runs."""
_ENDED = "_belay_ended"
_endings = itertools.count()
_POOL_METHODS = (
    "apply_async",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
    "imap",
    "imap_unordered",
)


def carry_into_pools(*variables: contextvars.ContextVar[Any]) -> None:
    """Patch the standard library for the process. With none of `variables` set it is unchanged."""
    _variables.extend(variables)
    wrap(ThreadPoolExecutor, "submit", _submit)
    wrap(threading.Thread, "start", _start_thread)
    wrap(asyncio.BaseEventLoop, "create_task", _create_task)
    for name in _POOL_METHODS:
        wrap(ThreadPool, name, _give_to_pool)
    order_finished_futures(lambda future: next(iter(vars(future).get(_ENDED, ())), None))


def submit_in_run(start: Callable[[Any], Future[T]], function: Callable[..., T]) -> Future[T]:
    """`start` submits a function to an executor."""
    branch = _new_branch(function, BranchKind.JOB)
    carried = _with_run_context(function, branch)
    if branch is None:
        return start(carried)
    ended: list[int] = []

    def job(*args: Any, **kwargs: Any) -> T:
        try:
            return carried(*args, **kwargs)
        finally:
            ended.append(next(_endings))

    def when_done(_: object) -> None:
        branch.end()  # A job that is cancelled in the queue never runs.
        branch.move_on()

    future = start(job)
    vars(future)[_ENDED] = ended
    future.add_done_callback(when_done)
    return future


def wrap(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(kind, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(kind, name, method)


def _caller_of(target: object) -> FrameType:
    """The code that called a patched method of `target`.

    OpenTelemetry and others patch these methods too. Their wrappers are given `target`.
    """
    frame = sys._getframe(3)
    while frame.f_back:
        parameters = frame.f_code.co_varnames[: frame.f_code.co_argcount]
        if not any(frame.f_locals.get(name) is target for name in parameters):
            break
        frame = frame.f_back
    return frame


def _submit(submit: Any, pool: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Strands makes every sync call in a pool of its own, and waits for it. That is no new branch.
    if _caller_of(pool).f_globals.get("__name__") == SYNC_CALLS:
        if branch := current_branch.get():
            branch.note_line()
        return submit(pool, fn, *args, **kwargs)
    return submit_in_run(lambda function: submit(pool, function, *args, **kwargs), fn)


def _give_to_pool(give: Any, pool: Any, /, func: Any, *args: Any, **kwargs: Any) -> Any:
    carried = _with_run_context(func, _new_branch(func, BranchKind.POOL_MAP))

    def job(*args: Any, **kwargs: Any) -> Any:
        try:
            return carried(*args, **kwargs)
        except asyncio.CancelledError:
            # This pool passes on only an `Exception`. Anything else leaves its caller waiting.
            raise CancelledError from None

    return give(pool, func if carried is func else job, *args, **kwargs)


def _start_thread(start: Any, thread: Any) -> None:
    if package_of(_caller_of(thread)) not in _STARTS_SHARED_THREADS:
        # Python names a thread for its target, as in `Thread-3 (poll)`.
        label = thread.name.partition("(")[2].rstrip(")") or type(thread).__name__
        branch = _new_branch(run := thread.run, BranchKind.THREAD, f"{label}#")
        carried = _with_run_context(run, branch)
        if carried is not run:
            thread.run = functools.partial(_end_quietly_if_cancelled, carried)
    start_thread(lambda: start(thread))


def _end_quietly_if_cancelled(run: Callable[[], None]) -> None:
    with suppress(asyncio.CancelledError):
        run()


def _create_task(create: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (branch := current_branch.get()) and loop.is_running() and not kwargs.get("context"):
        kwargs["context"] = contextvars.copy_context()
        kwargs["context"].run(current_branch.set, fork := branch.fork(BranchKind.TASK))
        (task := create(loop, *args, **kwargs)).add_done_callback(lambda _: fork.end())
        return task
    return create(loop, *args, **kwargs)


def _new_branch(function: Any, kind: BranchKind, label: str = "") -> Branch | None:
    if (parent := current_branch.get()) is None:
        return None
    branch = parent.fork(kind, label)
    set_in_its_context(function, current_branch, branch)
    return branch


def set_in_its_context(job: Any, variable: contextvars.ContextVar[Any], value: object) -> None:
    """`asyncio.to_thread` submits a context's `run`, and that context hides the thread's own."""
    context = getattr(getattr(job, "func", job), "__self__", None)
    if isinstance(context, contextvars.Context):
        with suppress(RuntimeError):  # Another job is using the context.
            context.run(variable.set, value)


def _with_run_context(function: Callable[..., T], branch: Branch | None) -> Callable[..., T]:
    current = {each: each.get() for each in _variables} | {current_branch: branch}
    values = [(each, value) for each, value in current.items() if value is not None]
    if not values:
        return function

    def run(*args: Any, **kwargs: Any) -> T:
        tokens = [each.set(value) for each, value in values]
        if branch:
            branch.thread, branch.given = threading.get_ident(), [function, *args, *kwargs.values()]
        try:
            return function(*args, **kwargs)
        finally:
            if branch:
                branch.end()
                if branch.kind is BranchKind.THREAD:
                    branch.move_on()
            for token in tokens:
                token.var.reset(token)

    return run
