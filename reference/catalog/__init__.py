"""The kernel catalog: a query selects a descriptor, which runs a kernel. All give the same bits."""

from samebits.reference.catalog.descriptors import Descriptor, Specialization
from samebits.reference.catalog.selection import Query, candidates, select, why_not
from samebits.reference.catalog.tuning import autotune

__all__ = ["Descriptor", "Query", "Specialization", "autotune", "candidates", "select", "why_not"]
