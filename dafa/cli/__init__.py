"""The `dafa` command."""
