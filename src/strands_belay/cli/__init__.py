"""The `belay` command."""

import sys


def main() -> None:
    try:
        # The imports take long enough for a Ctrl-C to land in them.
        from strands_belay.cli.dispatch import dispatch

        sys.exit(dispatch(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
