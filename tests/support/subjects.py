"""What `check_kernel` makes of its arguments, for tests of one part of a check."""

from samebits.verify.checking.checker import DEFAULTS
from samebits.verify.checking.eager.subject import Subject
from samebits.verify.kernels.arguments import kernel_under_test


def kernel_of(function=lambda x: x, op="neg", **declared):
    return kernel_under_test(DEFAULTS | {"function": function, "op": op} | declared)


def subject_of(*example, eager=lambda x, y=None, z=None: x, **declared):
    """For a check against eager. The kernel is eager itself, unless `function` is given."""
    return Subject(DEFAULTS | {"function": eager, "op": eager, "inputs": example} | declared)
