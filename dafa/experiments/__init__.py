"""Profiles, variants, the result cache, and the paper's numbers and claims."""
