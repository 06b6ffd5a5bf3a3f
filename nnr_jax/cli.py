"""The `nnr-jax` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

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
    except KeyboardInterrupt:
        return 130


def _parser() -> Parser:
    parser = Parser(prog="nnr-jax", description="Neural news recommendation in JAX.")
    commands = parser.add_subparsers(required=True, dest="name", metavar="COMMAND")

    train = commands.add_parser(
        "train",
        help="train and test a model for several seeds",
        epilog="Any setting can be overridden: --config.fusion=late --config.seeds='(0,1,2)'",
    )
    train.add_argument("--config", required=True, help="a shipped name, or the path of a .py file")
    train.add_argument("--workdir", help="where the run is stored (default: a folder in runs/)")
    train.set_defaults(command=_train)

    applying = Parser(add_help=False)
    applying.add_argument("--workdir", required=True, help="a finished run's folder")
    applying.add_argument("--data", required=True, help="a MIND folder or zip")
    applying.add_argument("--word_vectors", help="the run's vector file, if it has moved")
    applying.add_argument("--drop_missing", action="store_true", help="skip ids not in news.tsv")

    evaluate = commands.add_parser("evaluate", parents=[applying], help="test a run on a log")
    evaluate.add_argument("--out", type=Path, help="a JSON file to write the metrics to")
    evaluate.set_defaults(command=_evaluate)

    predict = commands.add_parser("predict", parents=[applying], help="rank a log's candidates")
    predict.add_argument("--out", required=True, help="a submission (.zip, .txt) or scores (.csv)")
    predict.add_argument("--seed", help="a seed, or all (default: the one that validated best)")
    predict.set_defaults(command=_predict)

    download = commands.add_parser("download", help="fetch MIND or GloVe into the cache")
    download.add_argument("source", help="mind-small, mind-large or glove")
    download.add_argument(
        "--accept-licence", "--accept-license", action="store_true", help="MIND's"
    )
    download.set_defaults(command=_download)

    generate = commands.add_parser("generate", help="write synthetic data in MIND's format")
    generate.add_argument("--size", default="demo", help="demo, small or large")
    generate.add_argument("--seed", type=int, default=0, help="another seed gives another log")
    generate.add_argument("--scale", type=int, default=1, help="times the impressions and users")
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

    results = train(config, arguments.workdir or _default_workdir(arguments))
    return int(not results.survivors)


def _default_workdir(arguments: argparse.Namespace) -> Path:
    """The same command gives the same folder, and so resumes."""
    from nnr_jax.storage.claim import SAME_RUN

    name = Path(arguments.config).stem
    if changes := sorted(item for item in arguments.overrides.items() if item[0] not in SAME_RUN):
        name += "-" + hashlib.sha256(repr(changes).encode()).hexdigest()[:8]
    return Path("runs", name)


def _reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"word_vectors": arguments.word_vectors, "drop_missing": arguments.drop_missing}


def _evaluate(arguments: argparse.Namespace) -> int:
    from nnr_jax.files import write_json
    from nnr_jax.trained import evaluate

    out, workdir = arguments.out, Path(arguments.workdir)
    if out and out.resolve() in [
        (workdir / f"{n}.json").resolve() for n in ("run", "config", "results")
    ]:
        raise InputError(f"{out} belongs to the run; give another --out")
    results = evaluate(workdir, arguments.data, **_reading_options(arguments))
    if out:
        write_json(out, results.to_json())
    return int(not results.survivors)


def _predict(arguments: argparse.Namespace) -> int:
    from nnr_jax.trained import predict

    paths = (arguments.workdir, arguments.data, arguments.out)
    predict(*paths, seed=arguments.seed, **_reading_options(arguments))
    return 0


def _download(arguments: argparse.Namespace) -> int:
    from nnr_jax.data.download import DATASETS, MIND_LICENCE, download

    accepted = arguments.accept_licence
    if arguments.source in DATASETS and not accepted and sys.stdin.isatty():
        accepted = input(f"{MIND_LICENCE}\nDo you accept them? [y/N] ").lower() in ("y", "yes")
    for path in download(arguments.source, accept_licence=accepted):
        print(path)
    return 0


def _generate(arguments: argparse.Namespace) -> int:
    from nnr_jax.data.synthetic import SIZES, generate

    require_choice("--size", arguments.size, SIZES)
    if arguments.seed < 0 or arguments.scale < 1:
        raise InputError("--seed must be 0 or more, and --scale 1 or more")
    generate(SIZES[arguments.size].variant(arguments.seed, arguments.scale), arguments.out)
    print(f"Wrote synthetic data to {arguments.out}")
    return 0
