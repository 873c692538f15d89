"""Compares new stories with plain Strands. It exits with 1 on a difference that is not listed."""

import argparse
import asyncio
import gc
import logging
import os
import random
import sys
import time
import warnings

from strands_belay.testing import Environment, Server
from tests.differential.checking import AT_ONCE, reports_on, shrink
from tests.differential.generating import FEATURES, example_of, story_of
from tests.differential.listed import LISTED
from tests.differential.running import Workers

# No story restarts the server, so it need not wait for the disk.
_CHEAP = [
    *("--sqlite-pragma", "synchronous=OFF"),
    *("--dynamic-config-value", "matching.numTaskqueueReadPartitions=1"),
    *("--dynamic-config-value", "matching.numTaskqueueWritePartitions=1"),
]


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(10**9), help="That of the first story.")
    add("--stories", type=int, default=100, help="How many. Each has the next seed.")
    add("--seconds", type=float, default=float("inf"), help="Begin no story after this long.")
    add("--at-once", type=int, default=AT_ONCE, help="How many run at the same time.")
    add("--only", nargs="+", default=[], help="These seeds, or these features' examples.")
    add("--shrink", action="store_true", help="Make each story that differs as small as it can be.")
    return parser.parse_args()


def chosen(options):
    deadline = time.monotonic() + options.seconds
    for name in options.only or range(options.seed, options.seed + options.stories):
        if time.monotonic() > deadline:
            return
        if name in FEATURES:
            yield name, example_of(name)
            yield f"{name}, kept alive", example_of(name).kept_alive()
        else:
            yield name, story_of(int(name))


async def main(options):
    def show(name, report):
        print(f"\n{name} differs: {report}" if report else f"{name} is the same", flush=True)

    async with Environment(Server(options=_CHEAP)) as env, Workers.on(env) as workers:
        reports = await reports_on(workers, chosen(options), show, options.at_once)
        listed = [name for name, report in reports.items() if report.startswith(LISTED)]
        differing = [name for name, report in reports.items() if report and name not in listed]
        for name in differing if options.shrink else ():
            show(f"{name}, shrunk,", await shrink(workers, story_of(int(name)), reports[name]))
    start = "" if options.only else f", from the seed {options.seed}"
    print(f"\n{len(reports)} stories{start}. {len(listed)} differ as the manual lists:", *listed)
    print(f"{len(differing)} differ in another way:", *differing)
    return bool(differing)


os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")
warnings.simplefilter("ignore")
logging.disable()
gc.freeze()
gc.set_threshold(50_000)
sys.exit(asyncio.run(main(parse())))
