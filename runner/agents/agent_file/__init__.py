"""An agent described in `agent.yaml`: its keys, its variables and its tools."""
