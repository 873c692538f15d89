"""Run agents from workflows of your own. Everything here is deterministic."""

from strands_belay.workflows.children import AgentHandle, run_agent, start_agent
from strands_belay.workflows.pipeline import Pipeline

__all__ = ["AgentHandle", "Pipeline", "run_agent", "start_agent"]
