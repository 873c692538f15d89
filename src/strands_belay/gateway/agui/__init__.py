"""AG-UI, the protocol of CopilotKit and of `@ag-ui/client`."""

from strands_belay.gateway.agui.routes import api

__all__ = ["api"]
