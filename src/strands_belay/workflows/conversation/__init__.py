"""The workflows of a conversation: its own, its pages', and the one that watches for its end."""
