"""The `belay` command."""

import gc
import sys


def main() -> None:
    # Imports make no garbage, and looking for it among them is a large part of a short command.
    gc.disable()
    try:
        # The imports take long enough for a Ctrl-C to arrive during them.
        from strands_belay.cli.dispatch import dispatch
        from strands_belay.worker import calm_collector, limit_exit

        calm_collector()
        gc.enable()
        code = dispatch(sys.argv[1:])
        limit_exit(code)
        sys.exit(code)
    except KeyboardInterrupt:
        sys.exit(130)
