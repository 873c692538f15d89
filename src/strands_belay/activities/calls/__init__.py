"""One model call and one tool call: their phases, policies and interruption."""
