"""The `rnd` command, and `python -m rnd`. Children import this module again, so it imports the rest late."""

import sys


def main() -> int:
    from rnd.training.commands import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
