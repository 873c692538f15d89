"""The routes that only the console uses. They are not part of the HTTP API, and may change."""
