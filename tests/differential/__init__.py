"""Checks that a move changes nothing: each story runs in plain Strands and under Belay.

    story.py       what a story is
    calls.py       what a tool call can do, and what hooks can do to it
    setups.py      what an agent can be set up with
    holding.py     calls and setups that keep data in objects, closures and context variables
    plugins.py     calls and setups for what Strands vends
    features.py    all calls and setups together
    shapes.py      how agents are put together: alone, in graphs, in swarms
    agents.py      builds one agent, with a model and hooks that note all that they see
    running.py     runs a story on each side; the kinds of move are here
    refusals.py    what is expected of a tool or a hook that a stop or a budget cuts short
    comparing.py   compares the notes
    checking.py    runs many stories, and shrinks one
    generating.py  draws stories, and gives an example for each feature
    switches.py    the features that are switched off, and why

`python -m tests.differential --stories 500` draws that many new stories. One that differs is
printed with its seed, and `--only SEED --shrink` makes it as small as it can be.
"""
