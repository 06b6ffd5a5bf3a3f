"""What each subcommand does. Each imports what it needs, so that `--help` is instant."""

import argparse
import hashlib
import sys
from pathlib import Path
from typing import Any

import nnr_jax
from nnr_jax.errors import InputError, require_choice
from nnr_jax.files import write_json


def _start(arguments: argparse.Namespace) -> tuple[Any, str | Path]:
    """The config and the workdir, once any other hosts have joined."""
    if arguments.coordinator:
        from nnr_jax.training.hosts import join

        join(arguments.coordinator, arguments.process)
    elif arguments.process:
        raise InputError("--process needs --coordinator")
    config = nnr_jax.load_config(arguments.config, arguments.overrides)
    return config, arguments.workdir or _default_workdir(arguments)


def train_command(arguments: argparse.Namespace) -> int:
    config, workdir = _start(arguments)
    return int(not nnr_jax.train(config, workdir).survivors)


def study_command(arguments: argparse.Namespace) -> int:
    config, workdir = _start(arguments)
    if arguments.plan:
        from nnr_jax.api.studies import show_plan

        show_plan(config, workdir, arguments.shard)
        return 0
    return int(bool(nnr_jax.study(config, workdir, shard=arguments.shard).failed))


def report_command(arguments: argparse.Namespace) -> int:
    out = arguments.out or arguments.workdir
    print(f"{nnr_jax.report(arguments.workdir, out)!r}\n\nWrote {Path(out, 'report.html')}")
    return 0


def _default_workdir(arguments: argparse.Namespace) -> Path:
    """The same command gives the same folder, and so resumes."""
    from nnr_jax.storage.claim import SAME_RUN

    def extends(key: str) -> bool:
        if arguments.name == "train":
            return key in SAME_RUN
        return not key.startswith("base.") or key.removeprefix("base.") in (*SAME_RUN, "seeds")

    source, colon, variant = Path(arguments.config).name.partition(":")
    name = Path(source).stem + "-" * bool(colon) + variant
    if changes := sorted(item for item in arguments.overrides.items() if not extends(item[0])):
        name += "-" + hashlib.sha256(repr(changes).encode()).hexdigest()[:8]
    return Path("runs", name)


def _reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "word_vectors": arguments.word_vectors,
        "language_model": arguments.language_model,
        "drop_missing": arguments.drop_missing,
        "parts": nnr_jax.load_config(arguments.parts) if arguments.parts else (),
    }


def evaluate_command(arguments: argparse.Namespace) -> int:
    out, workdir = arguments.out, Path(arguments.workdir)
    if out and out.resolve() in [
        (workdir / f"{n}.json").resolve() for n in ("run", "config", "context", "results")
    ]:
        raise InputError(f"{out} belongs to the run; give another --out")
    results = nnr_jax.evaluate(workdir, arguments.data, **_reading_options(arguments))
    if out:
        write_json(out, results.to_json())
    return int(not results.survivors)


def predict_command(arguments: argparse.Namespace) -> int:
    paths = (arguments.workdir, arguments.data, arguments.out)
    nnr_jax.predict(*paths, seed=arguments.seed, **_reading_options(arguments))
    return 0


def download_command(arguments: argparse.Namespace) -> int:
    from nnr_jax.data.download import DATASETS, MIND_LICENCE, download

    accepted = arguments.accept_licence
    if arguments.source in DATASETS and not accepted and sys.stdin.isatty():
        accepted = input(f"{MIND_LICENCE}\nDo you accept them? [y/N] ").lower() in ("y", "yes")
    for path in download(arguments.source, accept_licence=accepted):
        print(path)
    return 0


def generate_command(arguments: argparse.Namespace) -> int:
    from nnr_jax.data.synthetic import SIZES, generate

    require_choice("--size", arguments.size, SIZES)
    if arguments.seed < 0 or arguments.scale < 1:
        raise InputError("--seed must be 0 or more, and --scale 1 or more")
    generate(SIZES[arguments.size].variant(arguments.seed, arguments.scale), arguments.out)
    print(f"Wrote synthetic data to {arguments.out}")
    return 0
