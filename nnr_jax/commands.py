"""What each subcommand does, through the public calls of `nnr_jax`. Each gives its exit status."""

import argparse
import sys
from pathlib import Path
from typing import Any

import nnr_jax
from nnr_jax.errors import LicenceError


def train_command(arguments: argparse.Namespace) -> int:
    config, workdir = _config_and_workdir(arguments)
    return 0 if nnr_jax.train(config, workdir).survivors else 1


def study_command(arguments: argparse.Namespace) -> int:
    config, workdir = _config_and_workdir(arguments)
    if arguments.plan:
        print(nnr_jax.plan_study(config, workdir, shard=arguments.shard))
        return 0
    return 1 if nnr_jax.study(config, workdir, shard=arguments.shard).failed else 0


def report_command(arguments: argparse.Namespace) -> int:
    out = arguments.out or arguments.workdir
    slices = nnr_jax.load_config(arguments.study).get("slices", ()) if arguments.study else ()
    report = nnr_jax.report(arguments.workdir, out, baseline=arguments.baseline, slices=slices)
    print(f"{report!r}\n\nWrote {Path(out, 'report.html')}")
    return 0


def evaluate_command(arguments: argparse.Namespace) -> int:
    options = _reading_options(arguments)
    results = nnr_jax.evaluate(arguments.workdir, arguments.data, out=arguments.out, **options)
    return 0 if results.survivors else 1


def predict_command(arguments: argparse.Namespace) -> int:
    paths = (arguments.workdir, arguments.data, arguments.out)
    nnr_jax.predict(*paths, seed=arguments.seed, **_reading_options(arguments))
    return 0


def export_command(arguments: argparse.Namespace) -> int:
    options = {"seed": arguments.seed, "articles": arguments.articles, **_run_options(arguments)}
    nnr_jax.export(arguments.workdir, arguments.out, **options)
    return 0


def download_command(arguments: argparse.Namespace) -> int:
    try:
        paths = nnr_jax.download(arguments.source, accept_licence=arguments.accept_licence)
    except LicenceError as error:
        question = f"{error.licence}\nDo you accept them? [y/N] "
        if not (sys.stdin.isatty() and input(question).lower() in ("y", "yes")):
            raise
        paths = nnr_jax.download(arguments.source, accept_licence=True)
    print(*paths, sep="\n")
    return 0


def generate_command(arguments: argparse.Namespace) -> int:
    nnr_jax.generate_data(
        arguments.out, size=arguments.size, seed=arguments.seed, scale=arguments.scale
    )
    print(f"Wrote synthetic data to {arguments.out}")
    return 0


def _config_and_workdir(arguments: argparse.Namespace) -> tuple[Any, str | Path]:
    """The config and the workdir, once any other hosts have joined."""
    if arguments.coordinator:
        nnr_jax.join_hosts(arguments.coordinator, arguments.process)
    elif arguments.process:
        raise nnr_jax.InputError("--process needs --coordinator")
    config = nnr_jax.load_config(arguments.config, arguments.overrides)
    return config, arguments.workdir or nnr_jax.default_workdir(
        arguments.config, arguments.overrides
    )


def _reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    own = {"word_vectors": arguments.word_vectors, "drop_missing": arguments.drop_missing}
    return own | _run_options(arguments)


def _run_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "article_vectors": arguments.article_vectors,
        "language_model": arguments.language_model,
        "parts": arguments.parts or (),
    }
