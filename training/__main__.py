"""`python -m training` is the `rnd` command."""

import sys

if __name__ == "__main__":
    from training.commands.cli import main

    sys.exit(main())
