"""Merge kernels, so that what passes between them stays in SRAM."""
