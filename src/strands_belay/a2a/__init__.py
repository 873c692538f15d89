"""What the gateway's A2A server and the `remote_agent` tool share. It needs no web framework."""
