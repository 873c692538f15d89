"""An invocation, a model call, a tool call and a pause, as Belay makes and records each."""
