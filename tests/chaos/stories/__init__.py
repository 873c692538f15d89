"""What people do to runs while the faults go on. Each story notes what it was told.

Their agents call up to four tools a step, in parallel: sync and async, with `on_crash` at `report`
and at `retry`, and with `on_stop="finish"`. Every run has a live watcher that hangs up every 5 to
40 events and comes back with its cursor. Many stories are also ended and resumed half the time, as
`stopped` is.

- `plain`: Start a run of nine steps.
- `stopped`: End a run by a stop in either mode, a cancel, a terminate or a deadline, and resume
  it.
- `steered`: Send four steers, and sometimes stop and resume the run meanwhile.
- `budget`: Let a run reach a step or token limit, with or without a sub-agent, and resume it with
  more.
- `approval`: Answer each question twice at once, with yes or no.
- `conversation`: Start five turns, with every `if_busy`.
- `edited`: Start three turns, send two edits of one of them at once, and take another turn.
- `deleted`: Delete a conversation that has turns open, cut that short, repeat it, and use the name
  again.
- `retention`: Remove a conversation's first turn as retention would, terminate its page, and take
  more turns.
- `hand_built`: Run an agent whose tool builds another agent, and runs again after a crash.
- `delegation`: Run an agent whose sub-agent needs approvals.
- `graph`: Run a `Graph` with two parallel branches, one of which needs approvals.
- `program`: Run a program with two `once` functions and four agents, two of them in a thread pool.
- `session`: Run an agent that has a file session manager.
- `paused`: Run an agent that sleeps, and calls an activity tool, a client tool and a tool that a
  person settles after a crash.
- `expired`: Leave questions to expire and get their default.
- `shared_budget`: Run a pipeline under one budget, and add to it when asked.
- `allowance`: Start three runs of one owner, who may take seven steps and have two runs at work.
  Sometimes stop or terminate one.
- `pipeline`: Run a pipeline of four child runs, two of them in parallel, and stop or cancel it
  half the time.
- `swarm`: Run a `Swarm` of three members, each of which hands over to the next.
- `shared_agent`: Run a module-level agent and its sub-agent, which all the runs on a worker share.
- `read_only`: Run an agent that calls read-only tools, and a tool with effects on every fourth
  step.
- `isolated`, `isolated_hang`: Run an agent with an isolated tool, which returns, or else hangs
  until it is stopped.
- `mcp`: Run an agent on a stdio MCP server, with one idempotent tool and one that is not.
- `remote`: Run an agent that gives tasks to the harness's own gateway through `remote_agent`.
- `http`, `websocket`, `a2a`, `agui`, `ai_sdk`: Take two turns as an owner with a JWT. After a
  failure, and after one event in 20, reconnect or retry on the other gateway.
- `owners`: Two owners chat at once under the same ids and names, with one module-level agent. One
  asks for a run that only the other has.
"""

from tests.chaos.stories import conversations, owners, protocols, runs, tools

_ON_THE_RELEASE = (
    *(runs.plain, runs.stopped, runs.steered, runs.budget, runs.approval),
    *(runs.delegation, runs.graph, runs.pipeline, conversations.conversation),
)
_NEWER = (
    *(runs.program, runs.session, runs.paused, runs.expired, runs.shared_budget),
    *(runs.swarm, runs.shared_agent, conversations.edited, conversations.deleted),
    *(tools.read_only, tools.isolated, tools.isolated_hang, tools.mcp, tools.remote),
    *map(protocols.chat_in, protocols.PROTOCOLS),
    *(conversations.retention, runs.hand_built),
    *(owners.owners, owners.allowance),
)
KINDS = {story.__name__: story for story in (*_ON_THE_RELEASE, *_NEWER)}
RELEASED_KINDS = [story.__name__ for story in _ON_THE_RELEASE]
"""Those that the workers of the released version can serve."""
