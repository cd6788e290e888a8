"""`Bonus: e3b-rnd`: a state must be new both to the episode and to the run (Henaff et al., 2023)."""

from torch import Tensor

from rnd.bonus.base import Bonus, Transitions
from rnd.bonus.distillation import RNDBonus
from rnd.bonus.e3b import E3BBonus
from rnd.spec import Spec


class E3BRNDBonus(Bonus):
    """The product of E3B's reward and RND's. The arguments are E3B's."""

    independent_losses = True

    def __init__(self, spec: Spec, size: int = 32, ridge: float = 0.1, convolutions: bool = True) -> None:
        super().__init__()
        self.e3b = E3BBonus(spec, size, ridge, convolutions)
        self.rnd = RNDBonus(spec, convolutions=convolutions)

    def rewards(self, transitions: Transitions) -> Tensor:
        return self.e3b.rewards(transitions) * transitions.to_host(self.rnd.rewards(transitions))

    def losses(self, batch: Transitions) -> dict[str, Tensor]:
        return self.e3b.losses(batch) | self.rnd.losses(batch)
