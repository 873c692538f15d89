"""Belay, Temporal's own Strands plugin and plain Strands, on the same scripted work."""
