"""AG-UI, the protocol of CopilotKit and of `@ag-ui/client`."""
