"""Measures the gates' power on automatic mutations of the reference. See docs/gates.md."""
