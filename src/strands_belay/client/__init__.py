"""Start, watch and stop runs from any process. It does not import Strands."""

from strands_belay.client.belay import Belay
from strands_belay.client.conversation import Conversation
from strands_belay.client.run import Run

__all__ = ["Belay", "Conversation", "Run"]
