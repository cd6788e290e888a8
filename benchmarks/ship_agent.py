"""Write a run's newest checkpoint as examples/agents/montezuma.pt, without optimizer and snapshots."""

from benchmarks import harness
from rnd.training.runs.source import load_checkpoint
from rnd.util.checkpoints import encode

_MOST_BYTES = 5 * 10**6


def main() -> None:
    checkpoint = load_checkpoint(harness.parser(__doc__).parse_args().work, best=False)
    state = checkpoint["state"]
    state.pop("search", None)
    state["learner"]["optimizer"] = {}
    gone = {"why_not_restorable": "the shipped agent has no snapshots"}
    state["runner"] |= {"environments": [gone for _ in state["runner"]["environments"]]}
    checkpoint["settings"]["RunDir"], checkpoint["inputs"] = None, {}  # paths of this machine
    if len(content := encode(checkpoint)) > _MOST_BYTES:
        raise SystemExit(f"it would have {len(content):,} bytes")
    (path := harness.ROOT / "examples" / "agents" / "montezuma.pt").parent.mkdir(exist_ok=True)
    path.write_bytes(content)


if __name__ == "__main__":
    main()
