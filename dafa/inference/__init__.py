"""The per-video procedure (Algorithm 1)."""
