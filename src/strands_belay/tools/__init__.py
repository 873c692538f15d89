"""Strands tools for work that goes on outside the run that calls them."""

from typing import TYPE_CHECKING, Any

from strands_belay.tools.activity import activity_tool
from strands_belay.tools.background import background_tools

if TYPE_CHECKING:
    from strands_belay.tools.remote import remote_agent

__all__ = ["activity_tool", "background_tools", "remote_agent"]


def __getattr__(name: str) -> Any:
    if name != "remote_agent":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from strands_belay.tools.remote import remote_agent
    except ModuleNotFoundError as error:
        raise ImportError(f"remote_agent needs the extra strands-belay[a2a]: {error}") from error
    return remote_agent
