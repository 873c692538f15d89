"""Says where a run is, when the id that was given finds none."""

import shlex

from strands_belay.client import Belay
from strands_belay.contract import owners
from strands_belay.contract.errors import NotFoundError
from strands_belay.history.runs import describe_run
from strands_belay.history.source import not_found


async def explained(error: NotFoundError, belay: Belay, id: str) -> NotFoundError:
    """An owner knows a run by an id under which the operator's client does not find it."""
    if belay.owner is not None or error.args != not_found(describe_run(id)).args:
        return error
    # One page looks at only the latest runs, and at none that is a script's.
    rows, _ = await belay.list_page(search=id)
    found = [row.owner for row in rows if row.owner and owners.unqualified(row.id) == id]
    if not found:
        return NotFoundError(f"{error} If it is an owner's, add --owner.")
    flags = " or ".join(shlex.join(["--owner", owner]) for owner in found)
    return NotFoundError(f"The run {id!r} is an owner's. Add {flags}.")
