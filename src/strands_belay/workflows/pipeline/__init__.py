"""What a user's own workflows need to be runs, and to start runs."""
