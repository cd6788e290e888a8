import csv
import re
import shlex
from pathlib import Path

import pytest
import torch
from PIL import Image

from docs import make_settings
from tests.runs import ALGORITHMS, GAME, ROOT, lines, rnd, train, under


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_the_settings_page_is_up_to_date():
    assert page("settings.md").partition(make_settings.MARK)[2] == make_settings.tables()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_logged_field_is_explained(algorithm):
    folder = train(under(algorithm, GAME), exploration="td")
    fields = [*lines(folder)[-1], *lines(folder, "episodes.jsonl")[-1]]
    assert [name for name in fields if f"`{name}`" not in page("run-folder.md")] == []


def test_the_stable_baselines_example_adds_a_bonus_and_loads_it_again():
    pytest.importorskip("stable_baselines3")
    example = {}
    exec(re.search(r"```python\n(.*?)```", page("bonuses.md"), re.DOTALL)[1], example)
    assert example["model"].rollout_buffer.rewards.max() > -1  # MountainCar pays -1 a step
    assert {episode["r"] for episode in example["model"].ep_info_buffer} == {-200}
    seen, bonus = torch.as_tensor(example["model"].rollout_buffer.observations), example["test_env"].bonus
    assert bonus({"vector": seen}).mean() < 0.3 * bonus({"vector": seen + 1}).mean()


@pytest.mark.slow
def test_the_tutorial_goes_from_three_files_to_a_figure_in_five_commands():
    text = page("tutorial.md")
    for content, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", text, re.DOTALL):
        Path(name).write_text(content)
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    commands = [shlex.split(line) for line in script.splitlines()]
    assert [words[0] for words in commands] == ["rnd"] * 5
    for words in commands:
        result = rnd(*words[1:])
        assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"```text\n(.*)", text)[1].split() == result.stdout.splitlines()[2].split()
    ours, control = csv.DictReader(Path("paper/summary.csv").read_text().splitlines())
    assert (ours["group"], ours["runs"], ours["reached"]) == ("PPO + counts", "5", "5")
    assert float(ours["low"]) > float(control["high"])
    assert Image.open("paper/Corridor-curve.png").size == Image.open(ROOT / "docs" / "tutorial.png").size


def test_links_between_the_pages_lead_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            linked = path.parent / (target or path.name)
            assert linked.exists(), (path, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ], anchor
