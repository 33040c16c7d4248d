"""Adapters for the matrix products."""

from samebits.reference import ops
from samebits.reference.native.memory import Array
from samebits.reference.ops import products
from samebits.verify.pytorch.bridge.mapping import Real, maps, maps_recipe
from samebits.verify.pytorch.bridge.small_dry_run import shrunk_layouts


@maps("bmm", "mm", "mv", "dot", "vdot", layouts=shrunk_layouts, is_traceable=True)
def _product(a: Real, b: Real, /) -> Array:
    return ops.matmul(a, b)


maps_recipe(products.addmm, "addmm", "addmv", "baddbmm", layouts=shrunk_layouts, is_traceable=True)
maps_recipe(products.addbmm)
