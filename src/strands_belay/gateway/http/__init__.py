"""The HTTP routes and their server-sent events."""
