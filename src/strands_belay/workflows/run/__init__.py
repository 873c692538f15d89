"""The `BelayRun` workflow. `lifecycle` decides what comes next, and `workflow` carries it out."""

from strands_belay.workflows.run.workflow import BelayRun

__all__ = ["BelayRun"]
