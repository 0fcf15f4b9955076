"""What libnpu adds to torch_xla. Only `plugin` imports torch, and only torch_xla imports that."""
