"""Runs a whole Python script as a program, for `belay exec`."""
