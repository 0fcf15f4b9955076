"""Plan collectives: the ways through the links, and what runs while data is on them."""
