"""Drives Strands for one attempt: restores an agent, records what it does, and stops it."""
