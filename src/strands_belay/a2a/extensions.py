"""The names that Belay adds to the A2A protocol."""

IDEMPOTENCY_HEADER = "Idempotency-Key"
IDEMPOTENCY_EXTENSION = "urn:strands-belay:idempotency-key:v1"
"""An agent whose card lists this returns the same task for a repeated idempotency key."""
STILL_RUNNING = "stillRunning"
"""The key, in the metadata of a final status message, that lists what a stop could not end."""
