"""One training loop, and the batches and losses that feed it."""
