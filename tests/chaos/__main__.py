"""Run agents under random faults, and check Belay's promises against a log kept outside it."""

import argparse
import asyncio
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests import production
from tests.chaos import faults, release, stories
from tests.chaos.round import play

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: random")
parser.add_argument("--faults", type=int, default=40, help="how many; default: 40")
parser.add_argument("--no-fencing", action="store_true", help="show that the checks can fail")
parser.add_argument("--no-keep-alive", action="store_true", help="make every pause a move")
parser.add_argument("--production", action="store_true", help="imitate a production cluster")
parser.add_argument("--upgrade", action="store_true", help="begin on the released version")
parser.add_argument(
    "--redis",
    action="store_true",
    help="send live text through Redis, and harm it; needs valkey-server or redis-server",
)
parser.add_argument("--fault", action="append", choices=faults.KINDS, help="only these faults")
parser.add_argument("--story", action="append", choices=stories.KINDS, help="only these stories")
options = parser.parse_args()
if options.faults < 0:
    parser.error(f"--faults must be 0 or more, not {options.faults}")
if options.upgrade and (newer := set(options.story or ()) - set(stories.RELEASED_KINDS)):
    parser.error(f"the released version cannot serve these stories: {', '.join(sorted(newer))}")
if options.upgrade and (newer := set(options.fault or ()) & set(faults.NEEDING_THIS_VERSION)):
    parser.error(f"the released version cannot take these faults: {', '.join(sorted(newer))}")

# A long round starts many workers and gateways, and each would spend seconds on these imports.
multiprocessing.set_forkserver_preload(
    [
        "strands_belay.gateway.server",
        "strands_belay.tools.remote",
        "strands.tools.mcp",
        "tests.forked",
    ]
)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
    del os.environ[name]
if options.production:
    os.environ[production.VARIABLE] = "1"
production.imitate_if_asked()

folder, began = Path(tempfile.mkdtemp(prefix="belay-chaos-")), time.monotonic()
print(f"Seed {options.seed}, {options.faults} faults. The evidence goes to {folder}.", flush=True)
playing = play(
    folder,
    seed=options.seed,
    count=options.faults,
    fencing=not options.no_fencing,
    keep_alive=not options.no_keep_alive,
    kinds=options.fault,
    plots=options.story,
    upgrade=options.upgrade,
    redis=options.redis or bool(set(options.fault or ()) & set(faults.NEEDING_REDIS)),
)
try:
    report = asyncio.run(playing)
except release.MissingReleaseError as error:
    shutil.rmtree(folder)
    sys.exit(str(error))
print(f"seconds: {time.monotonic() - began:.0f}\n{report}")
if report.violations:
    sys.exit(f"The evidence is kept in {folder}.")
shutil.rmtree(folder)
