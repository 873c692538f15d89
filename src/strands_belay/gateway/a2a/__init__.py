"""Serves the agents of a task queue over the A2A protocol. It keeps no state of its own."""

from strands_belay.gateway.a2a.routing import routes

__all__ = ["routes"]
