"""The attempt's phases, its journal, and its link to the workflow."""
