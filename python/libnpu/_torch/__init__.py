"""What libnpu adds to torch_xla. Only `plugin`, which torch_xla loads, brings in torch."""
