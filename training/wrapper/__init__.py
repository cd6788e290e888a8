"""`rnd.BonusWrapper`: any bonus, around the vector environment of another trainer."""
