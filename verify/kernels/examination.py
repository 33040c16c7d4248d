"""Runs a kernel's trials, and sorts what they show into faults and findings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from samebits.verify.kernels import repeatability
from samebits.verify.kernels.calling import NO_GRADIENT, Kernel
from samebits.verify.kernels.extremes import is_extreme
from samebits.verify.kernels.faults import Fault
from samebits.verify.kernels.frameworks import Torch
from samebits.verify.kernels.running import Runner, Seen
from samebits.verify.kernels.subject import Trial

Failures = list[tuple[Trial, Fault]]

_WITHOUT_GRADIENTS = ("near overflow", "masked rows", "infinities", "NaN", "NaN in ignored rows")
_ENOUGH_FAULTS = 60  # To find their pattern.
_FORWARD_ONLY_AFTER = 20


class Examination:
    def __init__(self, kernel: Kernel, gradients: bool | None) -> None:
        self.kernel, self.seen, self.calls = kernel, Seen(), 0
        self.faults: dict[str, Failures] = defaultdict(list)  # By category.
        self.extreme: Failures = []
        self.dependences: dict[str, bool] = {}
        self._must_differentiate = gradients is True
        can = isinstance(kernel.framework, Torch) and kernel.domain.subject.gradient is not None
        self.differentiates = can and gradients is not False
        self._without_gradient: Failures = []

    def attempt(self, trial: Trial) -> bool:
        self.calls += 1
        try:
            Runner(self.kernel, self.seen).run(trial)
        except Fault as fault:
            fault.__traceback__ = None  # It would keep the trial's arrays alive.
            if fault.category == NO_GRADIENT:
                self._without_gradient.append((trial, fault))
            elif fault.mismatch is not None and is_extreme(self.kernel, trial):
                self.extreme.append((trial, fault))
            else:
                self.faults[fault.category].append((trial, fault))
            return False
        return True

    def _wants_gradient(self, trial: Trial) -> bool:
        subject = self.kernel.domain.subject
        gave_up = len(self._without_gradient) >= _FORWARD_ONLY_AFTER and not self.seen.has_gradients
        is_cheap = not subject.is_users_own or trial.kind in ("normal", "wide")
        is_due = trial.check == "value" and trial.kind not in _WITHOUT_GRADIENTS
        return self.differentiates and is_due and is_cheap and not gave_up

    def run(self, trials: Iterable[Trial], enough: int = _ENOUGH_FAULTS) -> None:
        for trial in trials:
            if self.attempt(trial) and self._wants_gradient(trial):
                self.attempt(replace(trial, check="gradient"))
            if sum(map(len, self.faults.values())) >= enough:
                break
        if self._without_gradient and (self.seen.has_gradients or self._must_differentiate):
            self.faults[NO_GRADIENT] = self._without_gradient

    def try_repeating(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            try:
                for aspect, changed in repeatability.dependences(self.kernel, trial):
                    self.dependences[aspect] = self.dependences.get(aspect, False) or changed
            except Fault as fault:
                self.faults[fault.category].append((trial, fault))

    @property
    def forward_only(self) -> str | None:
        """Why, if no call had a gradient."""
        if self._without_gradient and not self.seen.has_gradients:
            return self._without_gradient[0][1].details.splitlines()[0]
        return None

    def findings(self) -> Iterator[str]:
        if changed := [aspect for aspect in repeatability.ASPECTS if self.dependences.get(aspect)]:
            yield (
                "its bits change from run to run"
                if "run" in changed
                else f"its bits depend on {', '.join(changed)}"
            )
        if kinds := list(dict.fromkeys(trial.kind for trial, _ in self.extreme)):
            yield f"it misses the bound on extreme inputs: {', '.join(kinds)}"
