"""Starts a tree of processes in every way that Python has. A child imports this, so it is light."""

import asyncio
import multiprocessing
import os
import shlex
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor


def tree(folder, first=":"):
    """A shell with a child, and with a grandchild whose parent has exited."""
    return (
        f"cd {shlex.quote(str(folder))}; {first}; (sleep 600 & echo $! > .pids); "
        "sleep 600 & echo $! $$ >> .pids; mv .pids pids; wait $!; touch went-on"
    )


def run(command):
    subprocess.run(command, shell=True, capture_output=True)


def in_a_process(method):
    def start(command):
        (process := multiprocessing.get_context(method).Process(target=run, args=[command])).start()
        process.join()

    return start


def in_a_pool(command):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(run, [command])


def in_an_executor(executor):
    def start(command):
        with executor() as pool:
            pool.submit(run, command).result()

    return start


def in_a_thread(command):
    (thread := threading.Thread(target=run, args=[command])).start()
    thread.join()


async def with_asyncio(command):
    await (await asyncio.create_subprocess_shell(command)).wait()


async def in_tasks(command):
    await asyncio.gather(with_asyncio(command))


async def in_a_tasks_thread(command):
    await asyncio.gather(asyncio.to_thread(run, command))


async def blocking_the_loop(command):
    run(command)


WAYS = {
    "subprocess.run": run,
    "an environment of its own": lambda it: subprocess.run(
        it, shell=True, env={"PATH": os.defpath}, start_new_session=True
    ),
    "os.system": lambda it: os.system(it),
    "os.spawn": lambda it: os.spawnlp(os.P_WAIT, "sh", "sh", "-c", it),
    "asyncio": with_asyncio,
    "asyncio.gather": in_tasks,
    "asyncio.to_thread": in_a_tasks_thread,
    "asyncio.run": lambda it: asyncio.run(in_tasks(it)),
    "blocking the loop": blocking_the_loop,
    "fork": in_a_process("fork"),
    "spawn": in_a_process("spawn"),
    "forkserver": in_a_process("forkserver"),
    "Pool": in_a_pool,
    "ProcessPoolExecutor": in_an_executor(
        lambda: ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    ),
    "ThreadPoolExecutor": in_an_executor(ThreadPoolExecutor),
    "Thread": in_a_thread,
}
