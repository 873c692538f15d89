"""Says where a run is, when the id that was given finds none."""

import shlex

from strands_belay.client import Belay
from strands_belay.contract import owners


async def advice_for(belay: Belay, id: str) -> str | None:
    """An owner knows a run by an id that the operator's client cannot find by itself."""
    if belay.owner is not None:
        return None
    rows, _ = await belay.list_page(search=id)
    found = [row.owner for row in rows if row.owner and owners.unqualified(row.id) == id]
    flags = " or ".join(shlex.join(["--owner", owner]) for owner in found)
    return f"The run {id!r} is an owner's. Add {flags}." if found else None
