"""How the chips are wired, the routes that collectives take between them, and when they do."""
