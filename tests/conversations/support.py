"""An agent whose replies show what it remembers, and short ways to talk to it."""

from strands import Agent, ToolContext, tool

from strands_belay import attach_file
from strands_belay.history.source import Source
from strands_belay.testing import ScriptedModel, ToolUse
from tests.support import assert_valid, eventually, needing_approval, said


@tool(context=True)
def note(text: str, tool_context: ToolContext) -> str:
    """Add to the notes in the agent's state, and read them all."""
    notes = [*(tool_context.agent.state.get("notes") or []), text]
    tool_context.agent.state.set("notes", notes)
    return ", ".join(notes)


@tool
def pay() -> str:
    """Pay, once a person has approved."""
    return "Paid."


@tool
def file(text: str) -> str:
    """Attach the text as a file, and give it back."""
    attach_file("said.txt", text.encode())
    return text


def recalling(gate=None, **options):
    """Answers with every prompt that it remembers, unless the last is a command such as `pay`."""

    def reply(messages):
        if result := messages[-1]["content"][-1].get("toolResult"):
            return result["content"][0]["text"]
        match said(messages)[-1].split():
            case ["hold"]:
                return ["Holding ", gate, "on."]
            case ["pay"]:
                return ToolUse("pay")
            case ["file"]:
                return ToolUse("file", text=" ".join(said(messages)))
            case ["note", text]:
                return ToolUse("note", text=text)
        return " ".join(said(messages))

    def factory():
        agent = Agent(model=ScriptedModel(reply), tools=[note, pay, file], **options)
        return needing_approval(agent, "pay")

    return factory


async def say(belay, prompt, conversation="c", agent="a", **options):
    """The result of a turn, which must complete."""
    run = await belay.start(agent, prompt, conversation=conversation, **options)
    result = await run.result()
    assert result.status == "completed", result
    return result


async def turns_of(belay, conversation="c"):
    return [turn async for turn in belay.conversation(conversation).turns()]


async def prompts_of(belay, conversation="c"):
    """The prompts, which `turns()` and `messages()` must agree on."""
    messages = await belay.conversation(conversation).messages()
    assert_valid(messages)
    assert said(messages) == [turn.prompt for turn in await turns_of(belay, conversation)]
    return said(messages)


async def listed(belay, count, **filters):
    """The conversations by name, once Temporal's listing has that many."""

    async def rows():
        found = {row.name: row async for row in belay.conversations(**filters)}
        return [found] if len(found) == count else None

    return (await eventually(rows))[0]


async def workflows_of(belay):
    """Each Temporal run on the task queue that Temporal both lists and still has."""
    query = f"TaskQueue = '{belay.task_queue}'"
    return [
        each
        async for each in belay.client.list_workflows(query)
        if await Source(belay.client, each.id, "workflow").describe(each.run_id)
    ]


def message(role, *content):
    blocks = [{"text": block} if isinstance(block, str) else block for block in content]
    return {"role": role, "content": blocks}


def exchange(*texts):
    """Messages that alternate, from the user's."""
    return [message(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]
