"""Fails when Python changes how it marks a daemon thread, or how it lists a pool's threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

from strands_belay.engine.internals import script_threads


def test_a_thread_that_a_script_starts_is_not_a_daemon():
    daemons = []

    def script():
        daemons.append(threading.Thread().daemon)
        script_threads.start_threads_as_the_main_thread_does()
        daemons.append(threading.Thread().daemon)

    program = threading.Thread(target=script, daemon=True)
    program.start()
    program.join()
    assert daemons == [True, False]


def test_the_wait_is_for_a_plain_thread_and_not_for_an_idle_pool(monkeypatch):
    asked = threading.Event()
    plain = threading.Thread(target=asked.wait)
    with ThreadPoolExecutor(1) as pool:
        idle = pool.submit(threading.current_thread).result()
        # The threads of other tests are hidden.
        monkeypatch.setattr(threading, "enumerate", lambda: asked.set() or [idle, plain])
        plain.start()
        script_threads.wait_for_other_threads()
        assert (plain.is_alive(), idle.is_alive()) == (False, True)
