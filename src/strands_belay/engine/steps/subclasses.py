"""A subclass's own code around an invocation runs again after a move, and must not count twice.

What it does before the invocation is taken back when that invocation is restored. This module takes
back what it does afterwards, if an earlier attempt has recorded that.
"""

import functools
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from strands_belay.contract.journal.entries import Decide
from strands_belay.engine.state.held.data import held_by
from strands_belay.engine.steps.scope import current_scope


def record_own_code(member: Any) -> None:
    invoke = functools.partial(type(member).stream_async, member)

    async def stream_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        outer = current_scope.get()
        async with aclosing(invoke(*args, **kwargs)) as events:
            async for event in events:
                yield event
        held = held_by(member.hooks)
        # The code of a run's root, or of what a program invokes, is a part of that program.
        if not (held and outer and outer.call and outer.records(member)):
            return
        source = outer.tree.sources[id(member)]
        tree, key = outer.tree, f"{outer.key}/{source}#{outer.counts[source]}/returned"
        if tree.attempt.state.checkpoint.decisions.get(key):
            held.undo(member)
        elif not tree.attempt.lifecycle.is_interrupted:
            returned = tree.add_for_replay(Decide(key=key, value=True))
            tree.attempt.journal.add(*held.changes(), returned)

    member.stream_async = stream_async
