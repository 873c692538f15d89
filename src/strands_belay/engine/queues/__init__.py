"""The queue in front of each model: whose call is next, and when it may begin."""
