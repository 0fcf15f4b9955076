"""The hook-up to JAX. All use of JAX's private modules is in this package."""
