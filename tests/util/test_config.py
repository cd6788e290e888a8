from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from rnd.util.config.files import as_text, read_file
from rnd.util.config.layers import combine, entries_of, read_layer
from rnd.util.config.schema import Config
from rnd.util.errors import BadInput
from tests.runs import DATA

CLEAN = (DATA / "original-script.yaml").read_text()


def read(content):
    Path("my.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return combine(read_layer(read_file(Path("my.yaml"))))


def test_the_original_scripts_file(tmp_path):
    assert read(CLEAN) == Config(
        num_epochs=10_000,
        num_init_steps=2048,
        clip_grad_norm=0.5,
        rnd_update_proportion=0.25,
        optim_device="cuda:0",
        run_device="cuda:0",
        save_path=tmp_path / "saved" / "montezuma.ckpt",
    )


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        *[("0.0001", typed) for typed in ("1e-4", "1E-4", ".0001", "'1e-4'", "1e\u22124")],
        *[
            ("10000", typed)
            for typed in ("1e4", "10_000", '"10000"', "10000.0", "010000", "+10000 # updates")
        ],
        *[("NumWorkers", typed) for typed in ("numworkers", "num_workers", "num-workers", "Num Workers")],
        *[("UseTPU: False", f"UseTPU: {typed}") for typed in ("no", "off", "FALSE", "0")],
        *[("UseTPU", f"StateDict:{typed}\nUseTPU") for typed in ("", " None", " null", " ~")],
        *[(": ", typed) for typed in (" : ", ":\t", ":   ")],
        *[("\n", typed) for typed in ("\r\n", "\r", " \t\n\n", "\n  \n", "  # note: this\n")],
        *[("'cuda:0'", typed) for typed in ("CUDA:0", "\u2018cuda:0\u2019", "\u201ccuda:0\u201d")],
        ("# The", "---\n# The"),
        ("'cuda:0'\nRunDevice: 'cuda:0'", "&gpu cuda:0\nRunDevice: *gpu"),
    ],
)
def test_a_file_as_people_type_it(clean, typed):
    assert clean in CLEAN
    assert read(CLEAN.replace(clean, typed)) == read(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252"])
def test_a_file_as_editors_save_it(encoding):
    assert read("RunDir: café\r\n".encode(encoding)).run_dir.name == "café"


@pytest.mark.parametrize("text", ["don\u2019t go", "a\tb", "\u201cb\u201d", "a\xa0# b = c", "a\u200bb"])
def test_quoted_text_stays_as_it_is(text):
    config = read(f'EnvKwargs: {{word: "{text}"}}\nBonusOptions:\n  word: "{text}"\nEnvName: "{text}"')
    assert (config.env_kwargs, config.bonus_options, config.env_name) == (
        {"word": text},
        {"word": text},
        text,
    )


@pytest.mark.parametrize("content", ["", "# nothing\n", "---\n", "{}"])
def test_an_empty_file_changes_nothing_and_is_pointed_out(content, capsys):
    assert read(content) == Config()
    assert "my.yaml holds no settings" in capsys.readouterr().out


def test_the_aliases_mean_their_settings():
    config = read("EpochSteps: 7\nPPORewardEps: 0.3")
    assert (config.ppo_passes, config.ppo_clip_range) == (7, 0.3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("NumWorker: 8", "NumWorker is not a setting; did you mean NumWorkers"),
        ("NumWorkers: 1.5", "NumWorkers cannot be 1.5: expected a whole number"),
        ("NumWorkers: true", "NumWorkers cannot be true: expected a number"),
        ("NumWorkers: 0", "NumWorkers cannot be 0: it must be at least 1"),
        ("NumWorkers:", "NumWorkers cannot be empty"),
        ("NumWorkers: 1000000", "NumWorkers cannot be 1000000: it must be at most 16384"),
        ("NumWorkers: 1e999999999", "finite number"),
        ("NumEpochs: 10.000", "no separator between thousands"),
        ("NumEpochs: 10,000", "no separators"),
        ("NumEpochs: 0", "at least 1"),
        ("LearningRate: 0,0001", "LearningRate cannot be 0,0001: write a number with a decimal point"),
        ("LearningRate: nan", "finite number"),
        ("ImageHeight: 35", "at least 36"),
        ("Bonus: curiosity", "expected rnd, .*none or module:Class"),
        ("Encoder: mine.py:Mine", "without the .py"),
        ("BonusOptions: {size:9}", "a space after the colon"),
        ("BonusOptions: [1, 2]", "expected a mapping"),
        ("BonusOptions: {a: &x [1], b: [*x]}", "aliases"),
        ("BonusOptions: {a: 1, a: 2}", "a is given twice"),
        ("BonusOptions: {a: !!python/name:os.system ''}", "constructor for the tag"),
        ("RunDevice: gpu", "auto, cpu, cuda"),
        ("seed: 2", r"Seed is given twice; first as Seed \(my.yaml, line 1\)"),
        ("SavePath: $SURELY_UNSET/a.pt", "SURELY_UNSET is not set"),
        ("UseVTraceCorrection: True", "PolicyLag"),
        ("NumWorkers: [1, 2]", "NumWorkers cannot be .1, 2.: expected a number"),
        ("EnvName: 'Pong", "Key: value"),
        *((line, "Key: value") for line in ("NumWorkers 8", "NumWorkers:8", "NumWorkers = 8", "```")),
        ("  NumWorkers: 8", "none before the key"),
        ("\tNumWorkers: 8", "none before the key"),
        ("\x1a", "control characters"),
    ],
)
def test_an_error_names_file_line_key_and_cause(line, message):
    with pytest.raises(BadInput, match=rf"^my.yaml, line 2: .*{message}"):
        read(f"Seed: 1\n{line}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "a: &a [x, x]\n"
            + "".join(f"{'a' * (n + 1)}: &{'a' * (n + 1)} [*{'a' * n}, *{'a' * n}]\n" for n in range(1, 60)),
            "aliases",
        ),
        ("Seed: " + "[" * 100_000, "nest"),
        ("Seed" + " " * 200_000 + "x", "Key: value"),
        ("Seed: " + "1" * 200_000 + "x", "Seed"),
        (b"PK\x03\x04\x00\x81", "not a text file"),
        ("ppo:\n  LearningRate: 0.1\n", "ppo is not a setting"),
        ("NumEpochs: 1\nTotalSteps: 5", "both a budget"),
    ],
    ids=range(7),
)
def test_what_is_no_flat_file_of_settings_is_refused(content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


def test_a_huge_file_is_refused_unread():
    with Path("huge.yaml").open("wb") as file:
        file.truncate(10**11)
    with pytest.raises(BadInput, match="limit is 256 KiB"):
        read_file(Path("huge.yaml"))


@pytest.mark.parametrize(
    "typed",
    [
        "BonusOptions: {rate: 1e-4, sizes: [8, 010], on: true, name: '3', inner: {a: none}}  # mine",
        "bonus_options: \"{rate: 1E-4, sizes: [8, 10], on: yes, name: '3', inner: {a: ~}}\"",
        "BonusOptions: {\n  rate: .0001, sizes: [8, 10],\n  on: True, "
        "name: \u201c3\u201d, inner: {a: null}\n}",
        "BonusOptions:\n  rate: 1e-4\n\n# a note\n  sizes:\n  - 8\n  - 10\n"
        "  on: on\n  name: '3'\n  inner:\n    a:",
    ],
)
def test_options_as_people_type_them_and_as_we_write_them(typed):
    config = read(f"Seed: 1\n{typed}\nEncoderOptions:\nNumWorkers: 2\n")
    assert config.bonus_options == {
        "rate": 1e-4,
        "sizes": [8, 10],
        "on": True,
        "name": "3",
        "inner": {"a": None},
    }
    assert (config.seed, config.encoder_options, config.num_workers) == (1, {}, 2)
    tricky = config.replace(
        encoder_options={
            "a": "1e-4",
            "b": "none",
            "c": "x #y: \u2019\u201c\xa0\U0001f600",
            "d": 1e-7,
            "e": "\x85\\ud83d",
        }
    )
    assert read(as_text(tricky.as_keys())) == tricky


def test_an_error_after_a_block_of_options_names_its_own_line():
    with pytest.raises(BadInput, match="line 4: Seed cannot be x"):
        read("BonusOptions:\n  a: 1\n  b: 2\nSeed: x")


@given(
    st.lists(st.sampled_from(CLEAN.splitlines()), unique=True, max_size=4),
    st.sampled_from(
        ["a+b~{c~}", "caf\xe9", "\u201cCAF\xc9\u201d s", "1e\u22124", "\u5b66\u4e60", "\U0001f600"]
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252"]),
    st.sampled_from(["", "\r\n"]),
)
def test_short_files_in_any_encoding_keep_their_text(others, name, encoding, ending):
    text = "\n".join([*others, f"RunDir: x{name}"]) + ending
    assume(text.encode(encoding, "ignore").decode(encoding) == text)
    assert read(text.encode(encoding)).run_dir.name == f"x{name}"


def test_paths_are_expanded(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    monkeypatch.setenv("DISK", "/disk")
    config = read("SavePath: ~/runs/a.pt\nRunDir: ${DISK}/b")
    assert (str(config.save_path), str(config.run_dir)) == ("/home/someone/runs/a.pt", "/disk/b")


def test_the_later_layers_budget_wins():
    epochs, steps = (
        read_layer(entries_of(each, "here")) for each in ({"NumEpochs": 7}, {"TotalSteps": 16385})
    )
    assert (combine(epochs, steps).last_update(), combine(steps, epochs).last_update()) == (2, 7)


def test_python_values_are_as_strict_as_text():
    with pytest.raises(BadInput, match="NumWorkers cannot be True"):
        read_layer(entries_of({"num_workers": True}, "here"))


@pytest.mark.parametrize(
    ("key", "ours"),
    [
        ("ent_coef", "PPOEntropyCoeff"),
        ("num_envs", "NumWorkers"),
        ("n_epochs", "PPOPasses"),
        ("update_epochs", "PPOPasses"),
        ("num_steps", "RolloutSteps"),
        ("n_steps", "RolloutSteps"),
        ("UseGPU", "OptimDevice"),
        ("total_timesteps", "TotalSteps"),
        *(
            (key, None)
            for key in ("num_minibatches", "target_kl", "UseXPU", "NumLayers", "epochs", "save_model")
        ),
    ],
)
def test_another_trainers_name_points_to_its_equal_or_nowhere(key, ours):
    with pytest.raises(BadInput, match=f"did you mean {ours}" if ours else "lists them all"):
        read_layer(entries_of({key: 1}, "a file"))
