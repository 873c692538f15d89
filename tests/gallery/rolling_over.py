"""The `belay` command, with a rollover after every five writes. Its first word is `keep_alive`.

A short script never pauses by itself, so without this it would not matter whether it is kept alive.
"""

import sys
from datetime import timedelta

from strands_belay import BelayPlugin
from strands_belay.cli import main


def build(self, *arguments, **options):
    original(self, *arguments, **options | {"rollover_after": 5, "keep_alive": keep_alive})


keep_alive = timedelta(seconds=int(sys.argv.pop(1)))
original, BelayPlugin.__init__ = BelayPlugin.__init__, build
main()
