"""The entries of a journal, the state that they fold into, and the rules of that fold.

Format 2 differs from format 1 in these ways:

- It records only what an agent changed in `agent.state`, and not all of it.
- Beside an invocation's interrupts, it records the hooks that have fired, forced structured
  output, `request_state`, and a request to end the turn.
- It finds a tool result by its slot, and not by the model's id.
- A conversation is a log of changes, and not a copy of the context after each turn. A worker
  writes that log at an old conversation's next turn.
- Keys of JSON objects keep their order, and are not sorted.
- A `rewrite` entry replaces the streamed text of a reply that a hook has changed.

Format 3 reads nothing of format 2 differently, and adds:

- the entries `stay` and `wake`, for a run that is kept alive, and `live` and `model_wait`, for a
  reply's channel and a wait for a turn at a model;
- the entries `told`, `failed_try` and `summary`, and `at` in others (see `told.py`);
- held data under `held.` in a record's values, and references to an archive's pages;
- records of the agents that tools build, and of background tasks;
- a digest of the whole of a program's ask (`engine/programs/format2.py` has the old one);
- the `BelayResumed` and `BelayLedger` workflows, and labels in a run's input and memo.

An exported run has a version of its own, in `contract/views/run_file.py`.
"""
