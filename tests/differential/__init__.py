"""Checks that a move changes nothing: each story runs in plain Strands and under Belay.

    story.py       what a story is
    calls.py       what a tool call can do, and what hooks can do to it
    setups.py      what an agent can be set up with
    shapes.py      how agents are put together: alone, in graphs, in swarms
    agents.py      builds one agent, with a model and hooks that note all that they see
    running.py     runs a story on each side; the kinds of move are here
    comparing.py   compares the notes
    generating.py  draws stories, and gives an example for each feature
    switches.py    the features that are switched off, and why

`BELAY_STORIES=500 pytest tests/differential -k generated` draws that many new stories, and shrinks
one that fails. A failure prints its story, which can be pasted into a call of `check`.
"""
