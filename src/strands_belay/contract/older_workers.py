"""The stand-in that some stored inputs of the agent activity have for a state."""

from strands_belay.contract.wire import Json

STALE_STATE: Json = {"id": "", "format": 1}
