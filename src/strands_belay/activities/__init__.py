"""Temporal's activity definitions, and nothing else. `engine/` does the work of an attempt."""
