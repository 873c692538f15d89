"""python -m benchmarks [MEASURE ...] [--rounds N] [--slow-rounds N] [--quick] [--chart FILE]"""

import argparse
import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks import (
    allowances,
    alternatives,
    archive,
    console,
    conversations,
    floor,
    gateway,
    held,
    latency,
    live_text,
    measures,
    pauses,
    processes,
    programs,
    rate_limits,
    replay,
    report,
    scale,
)
from benchmarks.contenders import Ours, Peer
from benchmarks.measures import Arena
from strands_belay.devserver.process import HOST, free_port
from strands_belay.testing import Server
from strands_belay.worker import calm_collector

MEASURES = measures.MEASURES | conversations.MEASURES | programs.MEASURES | pauses.MEASURES
MEASURES |= allowances.MEASURES
MEASURES |= scale.MEASURES | archive.MEASURES | processes.MEASURES | held.MEASURES
MEASURES |= gateway.MEASURES | console.MEASURES | alternatives.MEASURES | latency.MEASURES
WITHOUT_THE_PEER = floor.MEASURES | live_text.MEASURES | rate_limits.MEASURES
WITHOUT_THE_PEER |= {"tenth_turn": conversations.tenth_turn}
"""These start no worker of the peer's, and have a quick size."""
WITHOUT_THE_PEER |= replay.MEASURES
MEASURES |= WITHOUT_THE_PEER


async def main(
    names: list[str], rounds: int, slow_rounds: int, chart: Path | None, is_quick: bool
) -> None:
    calm_collector()  # For plain Strands, which runs in this process.
    headlines, last_columns = [], None
    for name in names:
        columns = alternatives.COLUMNS if name in alternatives.MEASURES else report.COLUMNS
        columns = floor.COLUMNS if name in floor.MEASURES else columns
        if columns != last_columns:
            print(f"\n{report.header(columns)}", flush=True)
            last_columns = columns
        # A server and workers for each measure, so that none inherits another's load or leftovers.
        port = free_port()
        async with (
            Server(options=["--metrics-port", str(port)]) as server,
            Ours(server.address) as ours,
            AsyncExitStack() as stack,
        ):
            peer = Peer(server.address)
            if name not in WITHOUT_THE_PEER:
                await stack.enter_async_context(peer)
            async for row in MEASURES[name](
                Arena(ours, peer, f"http://{HOST}:{port}/metrics", rounds, slow_rounds, is_quick)
            ):
                print(report.line(row, columns), flush=True)
                headlines += [row] if row.headline else []
    if chart and len(headlines) == 4:
        report.draw(headlines, chart)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("measures", nargs="*", help=f"Any of: {', '.join(MEASURES)}.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--slow-rounds", type=int, default=1, help="Rounds of the throughput rows.")
    parser.add_argument("--chart", type=Path, help="Needs steps, throughput and cancel.")
    parser.add_argument(
        "--quick", action="store_true", help=f"A tiny size of: {', '.join(WITHOUT_THE_PEER)}."
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"No measure named {', '.join(unknown)}. There are: {', '.join(MEASURES)}.")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.pop("BELAY_REDIS_URL", None)  # A measure that uses Redis starts its own.
    names = arguments.measures or list(MEASURES)
    asyncio.run(
        main(names, arguments.rounds, arguments.slow_rounds, arguments.chart, arguments.quick)
    )
