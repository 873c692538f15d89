"""Fails when Python's thread pools stop passing through the method that Belay wraps."""

import asyncio
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import pytest
from opentelemetry.instrumentation.threading import ThreadingInstrumentor
from wrapt import FunctionWrapper

from strands_belay.app.toolcall import current_call
from strands_belay.engine.runner.patching import patch_process
from strands_belay.engine.runtime import thread_pools

carried, other = ContextVar("carried", default=None), ContextVar("other", default=None)


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(ThreadPoolExecutor, "submit", ThreadPoolExecutor.submit)
    monkeypatch.setattr(thread_pools, "_variables", [])
    thread_pools.carry_into_pools(carried)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # The thread starts here, so it inherits no variable.
        yield pool


def read(*arguments):
    return carried.get(), other.get()


def test_every_way_to_submit_a_job_carries_only_the_named_variables(pool):
    async def on_a_loop():
        return await asyncio.get_running_loop().run_in_executor(pool, read)

    def in_a_run():
        carried.set("run")
        other.set("the app's")
        return [pool.submit(read).result(), *pool.map(read, [1]), asyncio.run(on_a_loop())]

    assert copy_context().run(in_a_run) == [("run", None)] * 3
    assert pool.submit(read).result() == (None, None)


def test_a_jobs_arguments_may_have_any_name(pool):
    assert pool.submit(dict, fn=1, pool=2).result() == {"fn": 1, "pool": 2}


def test_an_apps_thread_joins_its_run_when_opentelemetry_has_patched_threads_too(monkeypatch):
    patch_process()
    wrap = ThreadingInstrumentor._ThreadingInstrumentor__wrap_threading_start
    monkeypatch.setattr(threading.Thread, "start", FunctionWrapper(threading.Thread.start, wrap))
    seen, token = [], current_call.set("the call")
    thread = threading.Thread(target=lambda: seen.append(current_call.get()))
    thread.start()
    thread.join()
    current_call.reset(token)
    assert seen == ["the call"]


def test_a_thread_joins_its_run_wherever_the_code_that_starts_it_is_installed():
    patch_process()
    source = "it = Thread(target=lambda: seen.append(call.get())); it.start(); it.join()"
    code = compile(source, f"{sysconfig.get_path('purelib')}/shop/app.py", "exec")
    names = {"__name__": "shop.app", "Thread": threading.Thread, "call": current_call, "seen": []}
    token = current_call.set("the call")
    exec(code, names)
    current_call.reset(token)
    assert names["seen"] == ["the call"]
