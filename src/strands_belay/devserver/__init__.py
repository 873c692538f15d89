"""Temporal's real development server, on loopback and a SQLite file."""
