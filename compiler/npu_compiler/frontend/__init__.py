"""From any StableHLO to one function of its core, which `core.py` defines."""
