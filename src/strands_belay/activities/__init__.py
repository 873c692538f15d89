"""Drives Strands on a worker: restores an agent, records what it does, and stops it."""
