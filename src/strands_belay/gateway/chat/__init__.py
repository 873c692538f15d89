"""What the chat protocols share: a conversation as a thread, and a turn as its parts."""
