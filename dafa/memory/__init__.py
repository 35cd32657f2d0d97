"""DAMM and the other memory policies."""
