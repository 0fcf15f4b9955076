"""How the chips are wired, and the routes that collectives take between them."""
