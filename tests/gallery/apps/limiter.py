"""A hook that allows two searches, and a basket that a tool fills, over several prompts."""

from common import model, record, search
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent, HookProvider


class Limiter(HookProvider):
    def __init__(self):
        self.searches = 0

    def register_hooks(self, registry, **options):
        registry.add_callback(BeforeToolCallEvent, self.limit)

    def limit(self, event):
        self.searches += event.tool_use["name"] == "search"
        if event.tool_use["name"] == "search" and self.searches > 2:
            event.cancel_tool = "No more searches."


class Basket:
    def __init__(self):
        self.items = []

    @tool
    def pack(self, item: str) -> str:
        """Pack an item."""
        self.items.append(item)
        record(f"pack {item}")
        return f"Packed: {self.items}"


basket = Basket()
agent = Agent(
    model=model, system_prompt="You are a guide.", tools=[search, basket.pack], hooks=[Limiter()]
)
agent("Which knot?")
agent("Which rope?")
print(f"\n{agent('Which route?')} {basket.items}")
