"""The agent of `belay demo`, on a real model.

    pip install "strands-agents[openai]"
    export MODEL_PROVIDER=openai MODEL_ID=... OPENAI_API_KEY=...
    belay run examples/researcher.py researcher "Why was checkout down?"

MODEL_PROVIDER is openai, anthropic or bedrock. Each provider's own variables give its key.
OPENAI_BASE_URL points the first at any compatible server, such as Ollama or llama.cpp.
"""

import os

from strands import Agent
from strands.models import Model

from strands_belay import AgentSpec, BelayPlugin, Limits, ToolPolicy
from strands_belay.demo import SYSTEM_PROMPT, read_note


def model() -> Model:
    match os.environ.get("MODEL_PROVIDER"), os.environ.get("MODEL_ID"):
        case "openai", str(model_id):
            from strands.models.openai import OpenAIModel

            return OpenAIModel(model_id=model_id)
        case "anthropic", str(model_id):
            from strands.models.anthropic import AnthropicModel

            return AnthropicModel(model_id=model_id, max_tokens=2000)
        case "bedrock", str(model_id):
            from strands.models import BedrockModel

            return BedrockModel(model_id=model_id)
    raise ValueError("Set MODEL_ID, and MODEL_PROVIDER to openai, anthropic or bedrock.")


def researcher() -> Agent:
    """Finds the cause of an outage."""
    return Agent(model=model(), tools=[read_note], system_prompt=SYSTEM_PROMPT)


plugin = BelayPlugin(
    agents={
        "researcher": AgentSpec(
            researcher,
            # Reading changes nothing, so a call that a crash cut short can simply run again.
            tools={"read_note": ToolPolicy(on_crash="retry")},
            limits=Limits(steps=20),
        )
    }
)
