"""The self-tuning sampler: search, learning, moves and stopping."""
