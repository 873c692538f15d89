"""Plain Strands agents, with no server, on which the guards try what `internals/` assumes."""

from strands import Agent, ToolContext, tool

from strands_belay.testing import ScriptedModel


def agent_of(*replies, **options):
    return Agent(model=ScriptedModel(*replies or ["Done."]), callback_handler=None, **options)


@tool(context=True)
def ask(tool_context: ToolContext) -> str:
    """Ask."""
    return tool_context.interrupt("name")
