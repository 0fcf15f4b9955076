"""Language models: reading them, running them a step at a time, and serving requests."""
