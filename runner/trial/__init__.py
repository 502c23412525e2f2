"""One trial: the Episode, the agent's workspace, and the drivers that give them to an agent."""
