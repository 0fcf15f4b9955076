"""The conformance suite: programs that a driver must run to the simulator's bits."""
