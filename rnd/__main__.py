"""`python -m rnd` is the `rnd` command."""

import sys

if __name__ == "__main__":
    from rnd.training.commands.cli import main

    sys.exit(main())
