"""`python -m strands_belay` is the `belay` command."""

from strands_belay.cli import main

if __name__ == "__main__":
    main()
