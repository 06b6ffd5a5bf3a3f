"""The tour, and every example in the README and the docs. The examples run at a tiny size."""

import doctest
import inspect
import re
import runpy
import shlex
import shutil
import tomllib
import zipfile
from pathlib import Path

import nbclient
import nbformat
import pytest
from ebnerd_files import converted
from helpers import ONE_GROUP, TINY_SETTINGS
from mind_files import TINY
from tiny_bert import tiny_bert

import nnr_jax
from nnr_jax.data import synthetic
from nnr_jax.data.download import DATASETS, GLOVE
from nnr_jax.runs import resuming
from nnr_jax.runs.config import loading

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These set up or test the project, or start scripts that have tests of their own.
OTHER_PROGRAMS = ("make", "source", "python")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture
def tiny(tmp_path, monkeypatch, keeping_compiled_steps):
    """Shrinks every config, and puts tiny logs where downloads would be."""

    def shrunk(source, read=loading._read):
        config, settings = loading.load_config(read(source)), TINY_SETTINGS | ONE_GROUP
        settings |= {"seeds": (0, 1), "train.seeds_at_once": 1, "train.epochs": 1}
        if source == "minilm":
            settings["language_model.name"] = tiny_bert()
        if loading.is_study(config):
            settings = {f"base.{key}": value for key, value in settings.items()}
            settings |= {"models": ("naml",), "fusions": ("late",), "temperatures": (0.1, 0.2)}
        return loading.load_config(config, settings)

    monkeypatch.setattr(loading, "_read", shrunk)
    for size in synthetic.SIZES:
        monkeypatch.setitem(synthetic.SIZES, size, TINY)
    monkeypatch.setenv("NNR_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    root = synthetic.cached(TINY)
    for source in DATASETS.values():
        for role in source.files:
            folder = root / ("train" if role == "train" else "test")
            shutil.copy(shutil.make_archive(source.path(role).with_suffix(""), "zip", folder), ".")
    with zipfile.ZipFile(GLOVE.path("word_vectors"), "w") as archive:
        archive.write(root / synthetic.WORD_VECTORS, "glove.txt")
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.stem
)
def test_the_commands_work(page, tiny, command):
    stand_ins = {"train=DIR": f"train={tiny / 'train'}", "=DIR": f"={tiny / 'test'}"}
    stand_ins |= {
        "=FILE": f"={tiny / synthetic.WORD_VECTORS}",
        "=MODEL": "=naml",
        "=FUSION": "=late",
        "=NAME": f"={tiny_bert()}",
    }
    for split, source in (("train", "train"), ("validation", "test")):
        converted(tiny / source, Path("ebnerd_small", split))
    converted(tiny / "test", Path("ebnerd_testset/test"), labelled=False)
    for bundle in ("ebnerd_small", "ebnerd_demo"):
        shutil.make_archive(bundle, "zip", "ebnerd_small")
    shutil.make_archive("ebnerd_testset", "zip", ".", "ebnerd_testset")
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        for placeholder, value in stand_ins.items():
            line = line.replace(placeholder, value)
        program, *words = shlex.split(line, comments=True)
        if program not in OTHER_PROGRAMS:
            status, _, errors = command(*words, *["--accept-licence"] * (words[0] == "download"))
            assert (program, status) == ("nnr-jax", 0), (line, errors)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem
)
def test_the_python_works(page, tiny, command):
    Path("example.py").write_text("\n".join(blocks(page, "python")))
    names = runpy.run_path("example.py")
    if "get_config" in names:
        assert command("train", "--config=example.py")[0] == 0
    else:
        made = (nnr_jax.Results, nnr_jax.Data, nnr_jax.Difference, nnr_jax.Report)
        assert any(isinstance(value, made) for value in names.values())
        assert all(value.survivors for value in names.values() if isinstance(value, nnr_jax.Run))
    if page.stem == "training":
        assert {trial.state.name for trial in names["search"].trials} == {"COMPLETE", "PRUNED"}
        (logged,) = Path("wandb").glob("offline-run-*/*.wandb")
        assert b"seed 1/ndcg@5" in logged.read_bytes()
    if page.stem == "recommending":
        expected = names["top"]["score"]
        found = names["scores"][names["ranker"].articles.index.get_indexer(expected.index)]
        assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-5)


def test_the_reference_has_every_public_name_and_each_has_a_docstring():
    listed = re.findall(r"^::: nnr_jax\.(\w+)$", (ROOT / "docs/reference.md").read_text(), re.M)
    assert sorted(listed) == sorted(nnr_jax.__all__)
    for name in listed:
        public = getattr(nnr_jax, name)
        members = vars(public).items() if isinstance(public, type) else ()
        methods = [
            member
            for key, member in members
            if inspect.isfunction(member) and key[0] != "_" and key != "setup"
        ]
        assert not [value for value in (public, *methods) if not value.__doc__], name


def test_the_examples_in_docstrings_run():
    outcomes = [doctest.testmod(module) for module in (loading, resuming)]
    assert all(outcome.attempted and not outcome.failed for outcome in outcomes)


def test_the_diagram_has_the_layers_that_the_imports_are_held_to():
    (diagram,) = blocks(ROOT / "docs/architecture.md", "text")
    drawn = [
        layer for line in diagram.splitlines() for layer in line.partition("  ")[0].split(", ")
    ]
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    assert drawn == contracts[0]["layers"][:-1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


@pytest.mark.slow
def test_the_tour_ends_with_an_interval(tmp_path):
    tour = nbformat.read(ROOT / "experiments/tour.ipynb", 4)
    shrink = f"from nnr_jax.data.synthetic import SIZES, Spec\nSIZES['demo'] = {TINY!r}"
    tour.cells.insert(0, nbformat.v4.new_code_cell(shrink))
    nbclient.execute(tour, cwd=tmp_path)
    printed = "".join(
        output.get("text", "") for cell in tour.cells for output in cell.get("outputs", ())
    )
    shown = [output.get("data", {}) for cell in tour.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == 2
    assert re.search(r"\r.{12} epoch \d/3  loss", printed)
    assert re.fullmatch(r"[+-]0\.\d+ \[[+-]0\.\d+, [+-]0\.\d+\]: \w+", shown[-1]["text/plain"])
