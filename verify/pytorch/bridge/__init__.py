"""`exact`: PyTorch's ops, computed by the reference. docs/exact.md describes it."""
