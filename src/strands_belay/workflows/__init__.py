"""Run agents from workflows of your own. Everything here is deterministic."""

from strands_belay.workflows.pipeline.base import Pipeline
from strands_belay.workflows.pipeline.children import AgentHandle, run_agent, start_agent

__all__ = ["AgentHandle", "Pipeline", "run_agent", "start_agent"]
