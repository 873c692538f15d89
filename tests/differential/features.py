"""Every call and every setup. Importing a module of setups is what registers them."""

from tests.differential import calls, holding, plugins
from tests.differential.setups import SETUPS

CALLS = calls.CALLS | holding.HOLDING_CALLS | plugins.PLUGIN_CALLS
ORDERED_SETUPS = {
    "steering_plugin",
    "hook_object_limits_calls",
    "plugin_holds_a_dataclass",
    "human_in_the_loop",
}
"""Every call touches what these hold, so the order of two at the same time would be random."""

__all__ = ["CALLS", "ORDERED_SETUPS", "SETUPS"]
