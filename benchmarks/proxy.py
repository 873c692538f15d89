"""python -m benchmarks.proxy TARGET SECONDS

A proxy on loopback that adds SECONDS to each round trip. It prints its address, and serves until
its standard input closes.
"""

import asyncio
import selectors
import sys

from tests.chaos.network import Link


async def main(target: str, round_trip: float) -> None:
    link = Link(target)
    link.latency = round_trip / 2
    print(await link.open(), flush=True)
    await asyncio.to_thread(sys.stdin.read)
    link.close()


def _precise_loop() -> asyncio.AbstractEventLoop:
    """The default selector on Linux rounds each wait up to a whole millisecond."""
    return asyncio.SelectorEventLoop(selectors.SelectSelector())


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=_precise_loop) as runner:
        runner.run(main(sys.argv[1], float(sys.argv[2])))
