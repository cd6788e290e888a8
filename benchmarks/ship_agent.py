"""Write a run of montezuma-restores into examples/agents: its route, and its newest policy."""

import shutil

from benchmarks import harness
from rnd.training.runs.source import load_checkpoint
from rnd.util.checkpoints import encode
from rnd.util.run_folder import BEST

_FOLDER, _MOST_BYTES = harness.ROOT / "examples" / "agents", 5 * 10**6


def main() -> None:
    """The checkpoint goes without its search, optimizer, replay buffer and snapshots."""
    checkpoint = load_checkpoint(run := harness.parser(__doc__).parse_args().work, best=False)
    state, gone = checkpoint["state"], {"why_not_restorable": "the shipped agent has no snapshots"}
    del state["search"]
    state["learner"] |= {"optimizer": {}, "replay": None, "target": state["learner"]["policy"]}  # stored once
    state["runner"]["environments"] = [gone for _ in state["runner"]["environments"]]
    checkpoint["settings"]["RunDir"] = None
    if len(content := encode(checkpoint)) > _MOST_BYTES:
        raise SystemExit(f"it would have {len(content):,} bytes")
    (_FOLDER / BEST).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(run / BEST, _FOLDER / BEST)
    (_FOLDER / "montezuma.pt").write_bytes(content)


if __name__ == "__main__":
    main()
