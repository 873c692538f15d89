"""The `belay` command."""

import gc
import sys


def main() -> None:
    # Imports make no garbage, and looking for it among them is a large part of a short command.
    gc.disable()
    try:
        # The imports take long enough for a Ctrl-C to land in them.
        from strands_belay.cli.dispatch import dispatch

        gc.freeze()
        gc.enable()
        sys.exit(dispatch(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
