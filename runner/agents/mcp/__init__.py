"""A task's MCP servers, which run in the sandbox, for agents that run on the host."""
