"""A threshold that both a policy and its variant's training need, free of PyTorch."""

# The class confidence at which OGEMN's memory takes a proposal. Chosen on the dev split: the small
# detector is so cautious that at 0.5 the memory of nine videos in ten stayed empty.
WRITE_CONFIDENCE = 0.1
