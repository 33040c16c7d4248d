"""Adapters for scaled dot-product attention."""

import numpy as np

from samebits.reference import engines, ops
from samebits.reference.native.memory import Array
from samebits.reference.ops.attention import attention_backward, attention_with_logsumexp
from samebits.verify.pytorch.bridge import arrays
from samebits.verify.pytorch.bridge.dry_run import Layouts
from samebits.verify.pytorch.bridge.mapping import Real, Stored, check_arguments, maps
from samebits.verify.pytorch.bridge.refusals import Refusal
from samebits.verify.pytorch.bridge.small_dry_run import Crop, cropped_layouts, shrunk_layouts
from samebits.verify.pytorch.dispatch.schemas import Args, Keywords, Overload, schema


def _options(
    q: Array,
    k: Array,
    v: Array,
    dropout_p: float,
    is_causal: bool,
    mask: Array | None,
    scale: float | None,
) -> tuple[Array | None, bool, float | None]:
    """PyTorch's causal queries are the first positions, and the reference's are the last."""
    if dropout_p:
        raise Refusal("it has dropout")
    if mask is not None and mask.dtype != bool:
        mask = arrays.converted(mask, q.dtype)
    if is_causal and q.shape[-2] != k.shape[-2]:
        earlier = np.tri(q.shape[-2], k.shape[-2], dtype=bool)
        mask, is_causal = earlier if mask is None else ops.where(earlier, mask, -np.inf), False
    check_arguments(ops.attention, q, k, v, mask, is_causal, scale)
    return mask, is_causal, scale


def _layouts(op: Overload, args: Args, kwargs: Keywords) -> Layouts | None:
    """With grouped heads, PyTorch divides one size by another, so only the positions shrink."""
    named = schema(op).named(args, kwargs)
    q, k, v = (named[name].shape[:-2] for name in ("query", "key", "value"))
    if q == k == v:
        return shrunk_layouts(op, args, kwargs)
    is_grouped = k == v and len(q) == len(k) == 2 and q[0] == k[0] and k[1] and not q[1] % k[1]
    if not is_grouped or named["attn_mask"] is not None:
        return None
    of_q, of_k = ((0, 0, max(named[name].shape[2] - 2, 0), 0) for name in ("query", "key"))
    crops: dict[str, Crop] = dict.fromkeys(("query", "out", "grad_out"), of_q)
    crops |= {"key": of_k, "value": of_k, "logsumexp": of_q[:3]}
    losses = [of_q, of_k, of_k] if "grad_out" in named else [of_q, of_q[:3]]
    return cropped_layouts(op, args, kwargs, crops, losses)


@maps("_scaled_dot_product_flash_attention_for_cpu", layouts=_layouts)
def _attention(
    q: Real,
    k: Real,
    v: Real,
    /,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Stored | None,
    scale: float | None,
) -> tuple[Array, Array]:
    options = _options(q, k, v, dropout_p, is_causal, attn_mask, scale)
    return attention_with_logsumexp(engines.current(), q, k, v, *options)


@maps(
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    ignores=["out", "logsumexp"],
    layouts=_layouts,
)
def _attention_backward(
    g: Real,
    q: Real,
    k: Real,
    v: Real,
    /,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Stored | None,
    scale: float | None,
) -> tuple[Array, ...]:
    options = _options(q, k, v, dropout_p, is_causal, attn_mask, scale)
    g = np.broadcast_to(g, (*q.shape[:-1], v.shape[-1]))
    return attention_backward(engines.current(), g, q, k, v, *options)
