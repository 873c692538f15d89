"""What passes between processes outside Temporal. Nothing here has to last."""
