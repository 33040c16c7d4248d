"""What all optimizers share: settings by group, state by parameter, and the frame of a step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from samebits.reference import engines, hooks
from samebits.reference.dtypes import DType
from samebits.reference.engines.base import Engine
from samebits.reference.native.compiler import inline
from samebits.reference.native.fpmode import in_default_mode
from samebits.reference.native.memory import Array
from samebits.reference.ops import rules
from samebits.reference.optim import parameters
from samebits.reference.optim.parameters import Key, Parameters
from samebits.reference.tensor import Tensor, checked_grad

State: TypeAlias = dict[str, Any]
Settings: TypeAlias = dict[str, Any]

_SHARED_SETTINGS = "lr_scale", "weight_decay"


class Optimizer(ABC):
    _needs_order = False  # Whether a parameter's position can change a bit.

    def __init__(self, params: Parameters, lr: float, **defaults: Any) -> None:
        self._name = type(self).__name__
        groups = parameters.groups(self._name, params, self._needs_order)
        self._params = parameters.merged(groups)
        self._state: dict[Key, State] = {}
        self.lr = lr
        defaults["lr_scale"] = 1
        self._group_settings(defaults, {})  # Checked even if every group has its own.
        self._settings: dict[Key, Settings] = {}
        for tensors, own in groups:
            self._settings |= dict.fromkeys(tensors, self._group_settings(defaults, own))

    @property
    def lr(self) -> float:
        """The learning rate. Assign to it to follow a schedule."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = self._checked("lr", value)

    def _checked(self, name: str, value: Any, below: float = math.inf) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float | np.floating | np.integer):
            raise TypeError(f"{self._name}: {name} must be a number, got {value!r}")
        if not 0 <= value < below:
            raise ValueError(f"{self._name}: {name} must be in [0, {below}), got {value!r}")
        return rules.number(f"{self._name}: {name}", value)

    def _group_settings(self, defaults: Settings, own: Settings) -> Settings:
        for name in own:
            if name not in defaults:
                hint = " (lr_scale multiplies the one lr)" * (name == "lr")
                raise ValueError(
                    f"{self._name}: a group may set {', '.join(defaults)}, but not {name!r}{hint}"
                )
        given = defaults | own
        shared = {name: self._checked(name, given.pop(name)) for name in _SHARED_SETTINGS}
        return shared | self._own_settings(given)

    def zero_grad(self) -> None:
        """Forget every parameter's gradient."""
        for tensor in self._params.values():
            tensor.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient. After a bad gradient, nothing has changed."""
        grads = {key: checked_grad(self._name, tensor) for key, tensor in self._params.items()}
        for key, grad in grads.items():
            if grad is not None:
                in_default_mode(self._step_one, key, self._params[key], grad)

    def _step_one(self, key: Key, tensor: Tensor, grad: Array) -> None:
        p = tensor._array
        if np.may_share_memory(grad, p):
            grad = grad.copy()
        if key not in self._state:
            zeros = {name: np.zeros(p.shape, dtype) for name, dtype in self._buffers(key).items()}
            self._state[key] = {"step": 0, **zeros}
        state, listen = self._state[key], hooks.listener()
        arrays = [p, *(state[name] for name in self._buffers(key))]
        before = [array.copy() for array in arrays] if listen else []
        assert tensor._version is not None
        tensor._version.count += 1
        state["step"] += 1
        self._update(engines.current(), key, self.lr * self._settings[key]["lr_scale"], grad)
        if listen:
            settings = {"step": state["step"], "lr": self.lr} | self._settings[key]
            text = ", ".join(f"{name}={value!r}" for name, value in settings.items())
            listen(hooks.Span("step", self._name, str(key), [*before, grad], arrays, settings=text))

    def state_dict(self) -> dict[Key, State]:
        """A copy of each stepped parameter's state, by its name or position."""
        return {key: _copied(state) for key, state in self._state.items()}

    def load_state_dict(self, state: Mapping[Key, State]) -> None:
        """Replace all state by a copy of `state`. If any of it does not fit, nothing changes."""
        if not isinstance(state, Mapping):
            raise TypeError(f"{self._name}: the state must be a dict, got {type(state).__name__}")
        for key, entry in state.items():
            self._require_fit(key, entry)
        self._state = {key: _copied(entry) for key, entry in state.items()}

    def _require_fit(self, key: Key, state: Any) -> None:
        if key not in self._params:
            raise ValueError(f"{self._name}: there is state for {key!r}, but no such parameter")
        subject, buffers = f"{self._name}: the state of {key!r}", self._buffers(key)
        if not isinstance(state, Mapping) or state.keys() != {"step", *buffers}:
            got = list(state) if isinstance(state, Mapping) else type(state).__name__
            raise ValueError(f"{subject} must hold {['step', *buffers]}, got {got}")
        if rules.integer(f"{subject}: step", state["step"]) < 1:
            raise ValueError(f"{subject}: step must be at least 1, got {state['step']}")
        shape = self._params[key].shape
        for name, dtype in buffers.items():
            array = state[name]
            if type(array) is not np.ndarray or array.dtype != dtype:
                got = f"{type(array).__name__} {getattr(array, 'dtype', '')}".strip()
                raise TypeError(f"{subject}: {name} must be a NumPy array of {dtype}, got {got}")
            if array.shape != shape:
                raise ValueError(f"{subject}: {name} has shape {array.shape}, not {shape}")

    @abstractmethod
    def _own_settings(self, given: Settings) -> Settings:
        """The settings that not every optimizer has, checked, as values that JSON keeps."""

    @abstractmethod
    def _buffers(self, key: Key) -> dict[str, DType]:
        """The arrays in a parameter's state. They have its shape, and start as zeros."""

    @abstractmethod
    def _update(self, e: Engine, key: Key, lr: float, g: Array) -> None:
        """Runs in the default floating-point mode, after the step has been counted."""


def _copied(state: State) -> State:
    return {name: int(value) if name == "step" else value.copy() for name, value in state.items()}


@inline
def plus_scaled(e: Engine, base: Any, scale: Any, x: Any) -> Any:
    """base + scale * x, or exactly `base` if the scale is zero."""
    return e.where(e.equal(scale, e.constant(0.0)), base, e.fma(scale, x, base))
