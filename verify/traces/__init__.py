"""Traces, and the first difference of two of them or of two checkpoints. See docs/traces.md.

Only `tracing` imports the reference, so that comparing files needs no compiler.
"""
