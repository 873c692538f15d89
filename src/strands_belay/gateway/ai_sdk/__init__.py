"""The AI SDK's UI message stream, which `useChat` speaks."""

from strands_belay.gateway.ai_sdk.routes import api

__all__ = ["api"]
