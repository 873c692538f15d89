"""For tests of your agents: a scripted model, and a real Temporal server with a real worker."""

from strands_belay.testing.environment import Environment, Server
from strands_belay.testing.model import Gate, ScriptedModel, ToolUse

__all__ = ["Environment", "Gate", "ScriptedModel", "Server", "ToolUse"]
