"""The quick suite's one run in real processes. The others are in tests/system."""

from tests.runs import GAME, assert_same_run, run, train


def test_the_command_trains_and_resumes_exactly():
    assert run(GAME, num_epochs=2).returncode == 0
    resumed = run(GAME)
    assert (resumed.returncode, "Resuming after update 2" in resumed.stdout) == (0, True), resumed.stderr
    assert_same_run("run", train(GAME, run_dir="whole"))
