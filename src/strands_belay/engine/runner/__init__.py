"""Runs one attempt: restore, build, invoke, shut down, and report the result."""
