"""For more active runs than the development server can take heartbeats from at the default rate."""

from datetime import timedelta

from benchmarks.belay_app import plain
from strands_belay import BelayPlugin

plugin = BelayPlugin({"plain": plain}, heartbeat_timeout=timedelta(seconds=60))
