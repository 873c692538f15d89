"""What an agent holds: how it is read, copied for a run, recorded and restored."""
