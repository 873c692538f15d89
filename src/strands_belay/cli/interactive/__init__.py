"""Follows a run while a person watches, answers its questions or presses Ctrl-C."""
