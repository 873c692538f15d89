"""Fails when `as_completed` stops passing its finished futures through what Belay wraps."""

from concurrent.futures import Future, _base, as_completed

from strands_belay.engine.internals.futures import order_finished_futures


def test_futures_that_are_done_already_come_in_the_given_order(monkeypatch):
    monkeypatch.setattr(_base, "_yield_finished_futures", _base._yield_finished_futures)
    futures = [Future() for _ in range(50)]
    for number, future in enumerate(futures):
        future.set_result(number)
    order_finished_futures(lambda future: future.result() if future in futures else None)
    assert list(as_completed(futures)) == futures
