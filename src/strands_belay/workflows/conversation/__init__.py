"""The workflows of a conversation: its own, its pages', and the one that watches for its end."""

from strands_belay.workflows.conversation.page import BelayConversationPage
from strands_belay.workflows.conversation.watcher import BelayConversationWatcher
from strands_belay.workflows.conversation.workflow import BelayConversation

__all__ = ["BelayConversation", "BelayConversationPage", "BelayConversationWatcher"]
