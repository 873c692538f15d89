"""Run agents from workflows of your own. Everything here is deterministic."""

from strands_belay.workflows.pipeline import AgentHandle, Pipeline, run_agent, start_agent

__all__ = ["AgentHandle", "Pipeline", "run_agent", "start_agent"]
