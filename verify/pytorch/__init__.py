"""Unmodified PyTorch code, seen op by op: computed exactly, recorded or audited."""
