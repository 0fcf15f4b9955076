"""The sections of a target. `target_keys` puts them together."""
