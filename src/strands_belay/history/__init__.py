"""Reads runs and conversations out of Temporal's history. It needs no worker."""
