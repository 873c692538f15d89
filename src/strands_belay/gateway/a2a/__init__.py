"""Serves the agents of a task queue over the A2A protocol. It keeps no state of its own."""
