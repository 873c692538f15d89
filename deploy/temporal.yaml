# Temporal's dynamic configuration. docs/production.md says what each line is for.
frontend.namespaceCount:
  - value: 10000
system.enableActivityEagerExecution:
  - value: true
