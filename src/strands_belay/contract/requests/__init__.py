"""What people send, and the checks of it."""
