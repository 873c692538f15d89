"""The workflows of a conversation: its own, its pages', and the one that watches for its end."""

from strands_belay.workflows.conversation.pages import (
    BelayConversationPage,
    BelayConversationWatcher,
)
from strands_belay.workflows.conversation.workflow import BelayConversation

__all__ = ["BelayConversation", "BelayConversationPage", "BelayConversationWatcher"]
