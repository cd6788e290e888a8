"""Exploration bonuses: the base class, one file for each bonus, and the scaling and training of any."""

from rnd.bonus.base import Bonus, Transitions
from rnd.bonus.distillation import RNDBonus

__all__ = ["Bonus", "RNDBonus", "Transitions"]
