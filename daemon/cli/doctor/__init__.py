"""The parts of `gpuwhy doctor`: ask the agent, or watch the node, and then write one screen."""
