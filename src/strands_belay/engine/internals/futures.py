"""Makes `as_completed` give futures that are done already in the order in which they ended."""

from collections.abc import Callable
from concurrent.futures import Future, _base
from typing import Any

from strands_belay.engine.internals import manifest


def order_finished_futures(order_of: Callable[[Future[Any]], int | None]) -> None:
    """Python takes them from a set, and on a replay most jobs are done by the time that it looks.

    A list that has any future for which `order_of` gives None is left as it is.
    """
    manifest.require("futures")
    module: Any = _base
    give = module._yield_finished_futures

    def in_order(futures: list[Future[Any]], *args: Any, **kwargs: Any) -> Any:
        if all(order_of(future) is not None for future in futures):
            futures.sort(key=lambda future: -(order_of(future) or 0))  # Python pops from the end.
        return give(futures, *args, **kwargs)

    module._yield_finished_futures = in_order
