"""What Belay installs on an agent, graph or swarm, and what that records."""
