"""Turns runs and their events into text for a terminal or a pipe."""
