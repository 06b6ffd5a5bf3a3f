"""The `nnr-jax` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import datetime
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from nnr_jax.errors import InputError, require_choice

OVERRIDE = "--config."
# On a CPU, XLA maps a step's scratch memory afresh each time. Small pages make that a fifth of it.
HUGE_PAGES = "glibc.malloc.hugetlb=1"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def launch() -> int:
    """The command's entry point. glibc reads its settings at start-up only, hence the restart."""
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "GLIBC_TUNABLES": HUGE_PAGES})
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    try:
        words, overrides = _split_overrides(sys.argv[1:] if argv is None else argv)
        arguments = _parser().parse_args(words, argparse.Namespace(overrides=overrides))
        if overrides and "config" not in arguments:
            raise InputError(f"{arguments.name} takes no {OVERRIDE}KEY settings")
        return arguments.command(arguments)
    except (InputError, OSError) as error:
        print(f"nnr-jax: {error}", file=sys.stderr)
        return 2


def _parser() -> Parser:
    parser = Parser(prog="nnr-jax", description="Neural news recommendation in JAX.")
    commands = parser.add_subparsers(required=True, dest="name", metavar="COMMAND")

    train = commands.add_parser(
        "train",
        help="train and test a model for several seeds",
        epilog="Any setting can be overridden: --config.fusion=late --config.seeds='(0,1,2)'",
    )
    train.add_argument("--config", required=True, help="a shipped name, or the path of a .py file")
    train.add_argument("--workdir", help="where the run is stored (default: a new folder in runs/)")
    train.set_defaults(command=_train)

    evaluate = commands.add_parser("evaluate", help="test a finished run on a MIND folder")
    evaluate.add_argument("--workdir", required=True, help="the run's folder")
    evaluate.add_argument("--data", required=True, help="a MIND folder with labels")
    evaluate.add_argument("--word_vectors", help="the run's vector file, for words new to it")
    evaluate.add_argument("--out", type=Path, help="a JSON file to write the metrics to")
    evaluate.set_defaults(command=_evaluate)

    generate = commands.add_parser("generate", help="write synthetic data in MIND's format")
    generate.add_argument("--size", default="demo", help="demo, small or large")
    generate.add_argument("--seed", type=int, default=0, help="another seed gives another log")
    generate.add_argument("--out", type=Path, required=True, help="a new folder")
    generate.set_defaults(command=_generate)
    return parser


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    words, overrides, remaining = [], {}, iter(argv)
    for word in remaining:
        if not word.startswith(OVERRIDE):
            words.append(word)
            continue
        key, equals, value = word.removeprefix(OVERRIDE).partition("=")
        overrides[key] = value if equals else next(remaining, "--")
        if not equals and overrides[key].startswith("--"):
            raise InputError(f"{word} needs a value, as in {word}=VALUE")
    return words, overrides


def _train(arguments: argparse.Namespace) -> int:
    from nnr_jax.config.loading import load_config

    config = load_config(arguments.config, arguments.overrides)
    from nnr_jax.run import train

    name = f"{Path(arguments.config).stem}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    results = train(config, arguments.workdir or Path("runs", name))
    return int(results.diverged == results.seeds)


def _evaluate(arguments: argparse.Namespace) -> int:
    from nnr_jax.files import write_json
    from nnr_jax.run import evaluate

    results = evaluate(arguments.workdir, arguments.data, word_vectors=arguments.word_vectors)
    if arguments.out:
        write_json(arguments.out, results.to_json())
    return int(results.diverged == results.seeds)


def _generate(arguments: argparse.Namespace) -> int:
    import dataclasses

    from nnr_jax.data.synthetic import SIZES, generate

    require_choice("--size", arguments.size, SIZES)
    if arguments.seed < 0:
        raise InputError("--seed must be 0 or more")
    generate(dataclasses.replace(SIZES[arguments.size], seed=arguments.seed), arguments.out)
    print(f"Wrote synthetic data to {arguments.out}")
    return 0
