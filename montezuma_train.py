"""Train RND-PPO on Montezuma's Revenge: `rnd train`, reading ./config.yaml when there is one.

Child processes import this file again, so it imports nothing heavy at the top.
"""

import importlib
import sys
from pathlib import Path

# A clone is on the path only while `rnd` is found: its other folders could hide a user's util.py.
HERE = str(Path(__file__).resolve().parent)
if __name__ != "__main__" or sys.path[0] != HERE:
    sys.path.insert(0, HERE)
importlib.import_module("rnd")
del sys.path[0]

if __name__ == "__main__":
    from rnd.training.commands.cli import main

    sys.exit(main(["train", *sys.argv[1:]], default_config=Path("config.yaml")))
