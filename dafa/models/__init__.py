"""The proposer, feature aggregation, and the heads of DAFA and its baselines."""
