"""Calls that reach each entry of the audit's table. `r(*shape)` draws a tensor of the dtype."""

import torch
import torch.nn.functional as F

from samebits.verify.pytorch.dispatch.interception import Block, intercepting

aten = torch.ops.aten


def below(handle):
    return intercepting(Block(handle, handle, computes=True))


def replacing(target, kernel):
    """Puts a kernel of the test's in the place of PyTorch's, below any audit."""
    return below(lambda go, op, a, k: kernel(*a, **k) if op is target else go(op, a, k))


def backward(r, y):
    y.backward(r(*y.shape).to(y.dtype))


def both(function, *shapes):
    """Forward and backward."""
    return lambda r: backward(r, function(*[r(*shape).requires_grad_() for shape in shapes]))


def forms(name, operands, prepare=lambda x: x, **options):
    def sample(r):
        xs = [prepare(r(3, 37)) for _ in range(operands)]
        getattr(torch, name)(*xs, **options)
        getattr(aten, name)(*xs, **options, out=r(3, 37))
        if hasattr(aten, f"{name}_"):
            getattr(aten, f"{name}_")(xs[0].clone(), *xs[1:], **options)
        if hasattr(aten, f"_foreach_{name}"):
            lists = [[x.clone(), x[0].clone()] for x in xs]
            getattr(torch, f"_foreach_{name}")(*lists, **options)
            getattr(torch, f"_foreach_{name}_")(*lists, **options)

    return sample


def scalars(r):
    x = r(5, 7)
    x + 0.1, 0.3 - x, x * 1e-3, x / 3, 1.7**x, x**2, x**3, x.abs() ** -0.5, x.abs() ** 0.3
    x * torch.tensor(0.1), x + torch.tensor(0.1, dtype=torch.float64), x + r(7), x.add_(x)
    x.float() + x, torch.arange(7) * x, torch.arange(1, 7) / 3, x.clamp(-0.3, 0.7), x.clamp(max=0.1)
    x.lerp(r(5, 7), 0.1), x.lerp(r(5, 7), 0.999), torch.add(x, r(5, 7), out=x), r() * r()
    torch._foreach_addcdiv([x, x], [x, x], [x + 9, x + 8], [0.1, -3.0])
    torch._foreach_addcmul([x, x], [x, x], [x, x], torch.tensor([0.1, -3.0]))
    torch._foreach_mul_([x, r(3)], torch.tensor(0.3)), torch._foreach_pow(0.9, [r(3), r(2)])


def casts(r):
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        r(50).to(dtype), torch.randn(9, dtype=torch.float64).to(dtype)
        torch.randint(50_000, (9,)).to(dtype), r(4, 5).copy_(r(5).to(dtype))
    torch._foreach_copy_([r(3), r(4)], [r(3).double(), r(4).double()])
    torch.arange(0.1, 40, 0.7, dtype=r().dtype)


def reductions(r):
    x = r(4, 5, 33)
    for name in ("sum", "mean", "amax", "amin", "var", "std", "var_mean", "std_mean", "logsumexp"):
        getattr(torch, name)(x, (0, 2)), getattr(torch, name)(x, -1, keepdim=True)
    for name in ("max", "min", "argmax", "argmin"):
        getattr(torch, name)(x), getattr(torch, name)(x, 1)
    x.sum(), x.mean(), r().sum(), x.sum(1, dtype=torch.float32), x.var(correction=0), x.cumsum(1)
    x.norm(), x.norm(1, 1), x.norm(torch.inf), aten.norm(x), aten.max.other(x, r(33))
    torch._foreach_norm([x, r(3)]), torch._foreach_max([x, r(3)])


def products(r):
    torch.addmm(r(6), r(5, 9), r(9, 6), beta=0.3, alpha=-1.7), torch.dot(r(9), r(9))
    torch.baddbmm(r(2, 1, 6), r(2, 5, 9), r(2, 9, 6), alpha=0.125), torch.mv(r(5, 9), r(9))
    torch.addmv(r(5), r(5, 9), r(9)), r(5, 6).addmm_(r(5, 9), r(9, 6), beta=0)
    torch.mm(r(5, 9), r(6, 9).T, out=r(5, 6)), r(3, 1) @ r(1, 3), r(3, 0) @ r(0, 3)
    codes = (torch.arange(336) * 37 % 64 + 16).to(torch.uint8).view(torch.float8_e4m3fn)
    a, b = codes[:80].view(5, 16), codes[80:].view(16, 16).T
    scales, whole, dtype = (r(1).float(), r(1).float()), F.ScalingType.TensorWise, r(1).dtype
    torch._scaled_mm(a, b, *scales, out_dtype=dtype)
    F.scaled_mm(a, b, scales[0], whole, scales[1], whole, output_dtype=dtype)
    aten._convolution(r(2, 3, 5), r(4, 3, 2), None, [1], [0], [1], False, [0], 1, *[False] * 4)


def batch_norm(training):
    def sample(r):
        state = [r(3), r(3).abs() + 0.5]
        both(lambda *x: F.batch_norm(x[0], *state, *x[1:], training), (4, 3, 5), (3,), (3,))(r)
        aten._native_batch_norm_legit(r(6, 3), None, None, *state, training, 0.3, 1e-3)
        aten._native_batch_norm_legit_no_training(r(6, 3), r(3), None, *state, 0.3, 1e-3)

    return sample


def nll(r):
    targets = torch.tensor([1, 0, -100, 4, 4, 2])
    for reduction in ("none", "mean", "sum"):
        for weight in (None, r(5).abs() + 0.1):
            options = {"weight": weight, "reduction": reduction}
            for shape, wanted in (((6, 5), targets), ((1, 5, 2, 3), targets.view(1, 2, 3))):
                x = (-r(*shape).abs()).requires_grad_()
                backward(r, F.nll_loss(x, wanted, **options))
    backward(r, F.nll_loss(r(5).requires_grad_(), torch.tensor(2)))


def attention(r):
    seen = torch.rand(7, 9) < 0.7
    seen[2] = False
    for options in ({}, {"is_causal": True}, {"attn_mask": seen}, {"attn_mask": r(2, 1, 7, 9)}):
        for heads in (4, 2):
            x = [r(2, h, n, 8).requires_grad_() for h, n in ((4, 7), (heads, 9), (heads, 9))]
            backward(r, F.scaled_dot_product_attention(*x, **options, enable_gqa=heads == 2))


def lstm(r):
    for bias in (True, False):
        layer = torch.nn.LSTM(5, 6, bias=bias, bidirectional=True).to(r().dtype)
        state = tuple([r(2, 3, 6).requires_grad_() for _ in range(2)])
        y, (h, c) = layer(r(3, 3, 5).requires_grad_(), state)
        backward(r, torch.cat([y.flatten(), h.flatten(), c.flatten()][: 1 + 2 * bias]))


def fused(kind, size=37, **options):
    def sample(r):
        weights = [r(size), r(3, 2)]
        optimizer = getattr(torch.optim, kind)(weights, lr=0.1, fused=True, **options)
        for _ in range(2):
            for weight in weights:
                weight.grad = r(*weight.shape)
            optimizer.step()

    return sample


def scatters(r):
    rows = torch.tensor([3, 0, 3, 3, 1])
    r(4, 6).index_add_(0, rows, r(5, 6), alpha=0.3), r(6, 4).index_add(1, rows, r(6, 5))
    r(4, 6).scatter_add(0, rows.expand(3, 5), r(4, 6)), r(4, 6).index_put_((rows,), r(6), True)
    aten._index_put_impl_(r(6, 4), [None, rows], r(6, 5), True)
    backward(r, F.embedding(rows[None], r(4, 6).requires_grad_(), padding_idx=1))


def defaults(r):
    """Overloads that leave an argument out, and inputs of another dtype."""
    x, dtype = r(4, 9), r().dtype
    aten.var.default(x), aten.std.dim(x, [1]), aten.norm.Scalar(x), aten.linalg_vector_norm(x)
    torch.arange(5, dtype=dtype), torch.arange(2, 7.5, dtype=dtype)
    torch.arange(9).sum(dtype=dtype), x.sum(dtype=dtype)
    x.half() * x.float(), x * r(9).float(), x * r().double(), x + torch.tensor(0.3, dtype=dtype)
    (
        F.elu(x.relu() - r(4, 9).relu(), 0.5),
        F.mse_loss(x, r(4, 9), reduction="sum"),
        (x * 0) ** torch.tensor(0.3),
    )


def masked_and_causal(r):
    x = [r(1, 2, 5, 8).requires_grad_() for _ in range(3)]
    flash = aten._scaled_dot_product_flash_attention_for_cpu
    backward(r, flash(*x, is_causal=True, attn_mask=r(5, 5))[0])


def scaled_gradients(r):
    for found in (0.0, 1.0):
        optimizer = torch.optim.SGD([weight := r(7)], lr=0.1, fused=True)
        optimizer.grad_scale, optimizer.found_inf = torch.tensor(4.0), torch.tensor(found)
        weight.grad = r(7)
        optimizer.step()


def dropout(r):
    backward(r, torch.native_dropout(r(5, 9).requires_grad_(), 0.3, True)[0])


def only_in_float32(sample):
    """For ops that PyTorch's CPU kernels lack in 16 bits."""
    return lambda r: sample(lambda *shape: r(*shape).float())


def unpooling(rank):
    def unpooled(x):
        y, indices = getattr(F, f"max_pool{rank}d")(x, 3, 2, return_indices=True)
        return getattr(F, f"max_unpool{rank}d")(y, indices, 3, 2, output_size=x.shape)

    return both(unpooled, (2, 3, 5, 7, 6)[: rank + 2])


def averages_with_out(r):
    x = r(*_VOLUMES)
    aten.adaptive_avg_pool2d(x[0], (2, 3), out=r(0))
    y = aten.adaptive_avg_pool3d(x, (2, 3, 4), out=r(0))
    aten.adaptive_avg_pool3d_backward(y, x, grad_input=r(0))


_VOLUMES = (2, 2, 5, 7, 6)
_IMAGES, _WINDOW = (2, 3, 9, 8), {"stride": 2, "padding": 1, "ceil_mode": True}
_UNARY = "neg abs relu exp exp2 expm1 tanh erf sin cos sigmoid floor ceil trunc sign sgn"
_POSITIVE = "log log2 log10 log1p sqrt rsqrt reciprocal"
_ACTIVATIONS = "relu gelu silu tanh sigmoid leaky_relu hardtanh softplus elu selu"

SAMPLES = {
    **{name: forms(name, 1) for name in _UNARY.split()},
    **{name: forms(name, 1, lambda x: x.abs() + 0.1) for name in _POSITIVE.split()},
    **{name: forms(name, 2) for name in ("mul", "maximum", "minimum", "clamp_min", "clamp_max")},
    **{name: forms(name, 2, alpha=0.3) for name in ("add", "sub", "rsub")},
    **{name: forms(name, 2, lambda x: x.abs() + 0.1) for name in ("div", "pow")},
    **{name: forms(name, 3, lambda x: x.abs() + 0.1, value=0.3) for name in ("addcmul", "addcdiv")},
    "lerp": forms("lerp", 3),
    **{f"F.{name}": both(getattr(F, name), (5, 37)) for name in _ACTIVATIONS.split()},
    "gelu_tanh": both(lambda x: F.gelu(x, approximate="tanh"), (5, 37)),
    "elu in place": both(lambda x: F.elu(x * 2, 0.7, inplace=True), (5, 37)),
    "softplus threshold": both(lambda x: F.softplus(x, 3, 2), (5, 37)),
    "softmax": both(lambda x: x.softmax(0) + x.softmax(-1), (5, 37)),
    "log_softmax": both(lambda x: x.log_softmax(1), (3, 9, 2)),
    "safe softmax": lambda r: aten._safe_softmax(r(3, 9).index_fill(0, torch.tensor(1), -1e999), 1),
    "linear": both(F.linear, (2, 5, 9), (6, 9), (6,)),
    "bmm": both(torch.bmm, (3, 5, 9), (3, 9, 6)),
    "conv1d": both(lambda *x: F.conv1d(*x, stride=2, padding=1), (3, 4, 9), (5, 4, 3), (5,)),
    "one channel": both(lambda *x: F.conv1d(*x, dilation=2), (3, 1, 9), (1, 1, 3)),
    "conv2d": both(lambda *x: F.conv2d(*x, None, (2, 1), 1, (1, 2), 3), _IMAGES, (6, 1, 3, 2)),
    "transposed": both(
        lambda *x: F.conv_transpose2d(*x, 2, 1, 1), (2, 3, 3, 2), (3, 2, 3, 3), (2,)
    ),
    "dilated": both(lambda *x: F.conv_transpose1d(*x, None, 1, 0, 1, 1, 2), (2, 3, 4), (3, 2, 2)),
    "layer_norm": both(lambda x, *v: F.layer_norm(x, (3, 7), *v), (5, 3, 7), (3, 7), (3, 7)),
    "plain layer_norm": both(lambda x: F.layer_norm(x, (17,)), (17,)),
    "rms_norm": both(lambda x, w: F.rms_norm(x, (7,), w), (5, 7), (7,)),
    "group_norm": both(lambda x, *v: F.group_norm(x, 2, *v), (3, 4, 5, 2), (4,), (4,)),
    "batch_norm": batch_norm(True),
    "batch_norm in eval": batch_norm(False),
    "mse": both(lambda *x: F.mse_loss(*x) + F.mse_loss(*x, reduction="none"), (3, 5), (3, 5)),
    "logistic": both(lambda x: F.binary_cross_entropy_with_logits(x, (x > 0.5).to(x)), (3, 5)),
    "max_pool": both(lambda x: F.max_pool2d(x, (3, 2), dilation=(1, 2), **_WINDOW), _IMAGES),
    "avg_pool": both(lambda x: F.avg_pool2d(x, 3, **_WINDOW), _IMAGES),
    "avg_pool inside": both(lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), _IMAGES),
    "avg_pool divisor": both(lambda x: F.avg_pool2d(x, 2, divisor_override=3), _IMAGES[1:]),
    "adaptive": both(lambda x: F.adaptive_avg_pool2d(x, (4, 3)), _IMAGES),
    "max_pool1d": both(lambda x: F.max_pool1d(x, 3, dilation=2, **_WINDOW), _IMAGES[1:]),
    "max_pool3d": both(
        lambda x: F.max_pool3d(x, (2, 3, 2), dilation=(2, 1, 1), **_WINDOW), _VOLUMES
    ),
    "avg_pool1d": both(lambda x: F.avg_pool1d(x, 3, **_WINDOW), _IMAGES[1:]),
    "avg_pool3d": only_in_float32(both(lambda x: F.avg_pool3d(x, (2, 3, 4), **_WINDOW), _VOLUMES)),
    "adaptive 3-D": both(lambda x: F.adaptive_avg_pool3d(x, (3, 9, 4)), _VOLUMES),
    "adaptive max 1-D": both(lambda x: F.adaptive_max_pool1d(x, 3), _IMAGES[1:]),
    "adaptive max 2-D": both(lambda x: F.adaptive_max_pool2d(x, (4, 11)), _IMAGES),
    "adaptive max 3-D": both(lambda x: F.adaptive_max_pool3d(x, (3, 2, 4)), _VOLUMES[1:]),
    "fractional 2-D": both(lambda x: F.fractional_max_pool2d(x, (3, 2), (4, 5)), _IMAGES),
    "fractional 3-D": both(lambda x: F.fractional_max_pool3d(x, 2, (3, 4, 3)), _VOLUMES),
    **{f"unpool {rank}-D": unpooling(rank) for rank in (1, 2, 3)},
    "averages with out": averages_with_out,
    # In 16 bits, PyTorch's fused SGD is right only on a tensor shorter than a vector.
    "SGD": fused("SGD", 7, weight_decay=0.1, maximize=True),
    "SGD with momentum": fused("SGD", 7, momentum=0.9, dampening=0.3),
    "SGD with Nesterov's momentum": fused("SGD", 7, momentum=0.9, nesterov=True),
    "Adam": fused("Adam", eps=1e-3, weight_decay=0.1, betas=(0.5, 0.9)),
    "AdamW": fused("AdamW", eps=1e-3, amsgrad=True, betas=(0.5, 0.9)),
    **{f.__name__: f for f in (scalars, casts, reductions, products, nll, attention, lstm)},
    **{f.__name__: f for f in (scatters, dropout, defaults, masked_and_causal, scaled_gradients)},
}
