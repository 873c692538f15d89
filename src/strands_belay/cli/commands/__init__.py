"""The commands. Each takes its arguments in, and gives an exit code back."""
