"""From an agent's work to rewards and a score."""
