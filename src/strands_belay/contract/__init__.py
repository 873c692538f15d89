"""What the workflow, the activity and the client agree on. It depends on pydantic alone."""
