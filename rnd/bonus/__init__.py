"""Exploration bonuses: the base class, one file for each bonus, and the scaling and training of any."""

from rnd.bonus.base import Bonus, Transitions
from rnd.bonus.count import CountBonus
from rnd.bonus.distillation import RNDBonus
from rnd.bonus.e3b import E3BBonus
from rnd.bonus.e3b_rnd import E3BRNDBonus
from rnd.bonus.foreground import ForegroundBonus
from rnd.bonus.icm import ICMBonus
from rnd.bonus.noveld import NovelDBonus
from rnd.bonus.snd import SNDBonus

__all__ = [
    "Bonus",
    "CountBonus",
    "E3BBonus",
    "E3BRNDBonus",
    "ForegroundBonus",
    "ICMBonus",
    "NovelDBonus",
    "RNDBonus",
    "SNDBonus",
    "Transitions",
]
