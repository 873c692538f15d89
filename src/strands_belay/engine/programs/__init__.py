"""Programs: plain functions whose calls of agents and of `once` functions are recorded."""
