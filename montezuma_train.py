"""Train RND-PPO on Montezuma's Revenge: `rnd train`, reading ./config.yaml when there is one.

Child processes import this file again, so it imports nothing heavy at the top.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    if not (here / "training" / "trainer.py").exists():
        # A copy in the user's own folder, where a util.py would hide the installed package.
        sys.path = [entry for entry in sys.path if entry != str(here)]

    from training.commands.cli import main

    sys.exit(main(["train", *sys.argv[1:]], default_config=Path("config.yaml")))
