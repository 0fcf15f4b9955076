"""Give every tensor its place in HBM."""
