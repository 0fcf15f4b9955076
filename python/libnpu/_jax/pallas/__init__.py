"""Pallas kernels, as those written for the TPU mean them."""
