"""Training, from a config to a workdir with results."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence

import jax
import pandas as pd

from nnr_jax import notes
from nnr_jax.data.data import Data
from nnr_jax.data.encoding import encode_splits
from nnr_jax.data.log import merge
from nnr_jax.data.split import for_training
from nnr_jax.errors import InputError
from nnr_jax.evaluation.results import Results, by_metric, count_scored, with_diverged
from nnr_jax.files import write_json
from nnr_jax.models.build import Params
from nnr_jax.models.hashing import is_custom, name_of
from nnr_jax.runs import provenance
from nnr_jax.runs.code import code_stamp
from nnr_jax.runs.config.loading import ConfigLike
from nnr_jax.runs.context import report_context
from nnr_jax.runs.experiment import Experiment
from nnr_jax.runs.inputs import input_files, require_word_vectors, resolve_with_data
from nnr_jax.runs.resuming import RunSpec
from nnr_jax.runs.run import Run, Scratch
from nnr_jax.runs.setup import Setup
from nnr_jax.runs.stored_vocabularies import keep_vocabularies
from nnr_jax.runs.trained import measure_seeds
from nnr_jax.runs.workdir import CONTEXT, RUN, SEEN, VOCABULARIES, PathLike, Workdir
from nnr_jax.training import hosts
from nnr_jax.training.fit import fit
from nnr_jax.training.memory import explaining_memory_errors
from nnr_jax.training.progress import SeedProgress, StoppingRule


def train(
    config: ConfigLike,
    workdir: PathLike | None = None,
    *,
    data: Data | None = None,
    quiet: bool = False,
) -> Run:
    """Trains every seed of a config, and tests each one's best epoch.

    Args:
        config: A config, a shipped config's name, or a config file.
        workdir: Where the run is kept. If it holds the same run, training goes on from its last
            checkpoint. Without one, the run lasts as long as the result does.
        data: What `load_data` or `from_frames` gave, in place of the config's paths.
        quiet: Whether to hide the notes and the progress bar.
    """
    with notes.showing(not quiet and hosts.is_main_process()):
        settings, data = resolve_with_data(config, data)
        folder = Workdir(workdir).path if workdir else Scratch()
        spec = RunSpec.of(settings, Workdir(folder))
        if not spec.workdir.has(RUN):
            require_word_vectors(settings, data)
        (results,) = train_together([spec], data)
        if workdir:
            notes.say(f"\n{results!r}\n\nSaved in {folder}")
    return Run.of(results, spec.settings, folder, data)


@explaining_memory_errors()
def train_together(specs: Sequence[RunSpec], data: Data, *, test: bool = True) -> list[Results]:
    """Trains runs that differ at most in their seeds, learning rate, temperature and objective."""
    experiment = Experiment.of(specs[0].settings)
    for spec in specs:
        hosts.on_main_process(
            functools.partial(spec.require_own, experiment.parts, data.fingerprints)
        )
    setup = Setup.of(experiment, data)
    _require_defined_metric(setup)
    _describe(setup, specs)

    with contextlib.ExitStack() as locks:
        for spec in specs:
            hosts.on_main_process(functools.partial(_claim, spec, setup, locks))
        rules = {
            spec: dict.fromkeys(spec.settings["seeds"], experiment.stopping_rule)
            for spec in specs
            if not spec.is_published
        }
        progress = _fit(setup, rules)
        return [_publish(setup, spec, progress.get(spec), test=test) for spec in specs]


def _claim(spec: RunSpec, setup: Setup, locks: contextlib.ExitStack) -> None:
    """Locks the workdir, and records in it what the run is made from."""
    experiment, data, workdir = setup.experiment, setup.data, spec.workdir
    locks.enter_context(spec.locked())
    spec.require_own(experiment.parts, data.fingerprints)  # It may have changed before the lock.
    files = [str(path.resolve()) for path in input_files(experiment, data)]
    record = {"data": data.fingerprints, "input_files": files, "code": code_stamp(experiment.parts)}
    workdir.start(spec.settings, record)
    write_json(
        workdir.path / CONTEXT, workdir.context() | report_context(setup, with_baselines=False)
    )
    provenance.save_seen(workdir.path / SEEN, data.seen(experiment.parsing))


def _fit(
    setup: Setup, rules: Mapping[RunSpec, Mapping[int, StoppingRule]]
) -> dict[RunSpec, list[SeedProgress]]:
    """Trains each run's seeds until their rules stop them, and gives their progress."""
    checkpoints = {spec.workdir.path: spec.workdir.checkpoints() for spec in rules}
    progress = {}
    for spec, by_seed in rules.items():
        stored, folder = checkpoints[spec.workdir.path], spec.workdir.path / VOCABULARIES
        hosts.on_main_process(functools.partial(keep_vocabularies, folder, setup.vocabularies))
        hosts.on_main_process(stored.write_history)
        replica = dataclasses.replace(setup.experiment, settings=spec.settings).replica
        progress[spec] = [
            stored.progress(replica(seed), rule, spec.label) for seed, rule in by_seed.items()
        ]

    def validate(params: Params) -> dict[str, float]:
        valid = setup.evaluators.get("valid")
        return hosts.on_main_process(lambda: valid.measure(params)[0]) if valid else {}

    seeds = [seed for own in progress.values() for seed in own]
    train = setup.experiment.settings.section("train")
    if all(seed.finished for seed in seeds):
        notes.say("training is already finished")
    else:
        fit(
            setup.stepper,
            validate,
            seeds,
            checkpoints,
            at_once=train["seeds_at_once"],
            checkpoint_minutes=train["checkpoint_minutes"],
        )
    return progress


def _publish(
    setup: Setup, spec: RunSpec, seeds: Sequence[SeedProgress] | None, *, test: bool
) -> Results:
    """Tests a run's seeds and stores its results. Without `seeds`, the stored results stand."""
    workdir, tables = spec.workdir, list[pd.DataFrame]()
    is_tested = test and "test" in setup.logs
    if seeds is None:
        results = workdir.results()
    else:
        results, final, weights = _validation_results(setup, spec, seeds), setup, workdir
        if spec.settings["train.refit"]:
            final, weights, results = _refit(setup, spec, results)
        if is_tested:
            results, tables = measure_seeds(
                final.evaluators["test"], weights.checkpoints(), results
            )
    overlaps = setup.data.overlaps(setup.experiment.parsing)
    results = dataclasses.replace(
        results, overlaps=[overlaps[name] for name in results.splits if name in overlaps]
    )

    def store() -> None:
        write_json(workdir.path / CONTEXT, report_context(setup, with_baselines=is_tested))
        workdir.publish(spec.settings, results, tables)

    hosts.on_main_process(store)
    return results


def _validation_results(setup: Setup, spec: RunSpec, seeds: Sequence[SeedProgress]) -> Results:
    if any(seed.best is None and not seed.diverged for seed in seeds):
        raise _undefined_metric(spec.settings["train.select_by"])
    logs = setup.data.logs(setup.experiment.parsing)
    return Results(
        seeds=[seed.seed for seed in seeds],
        best_epochs=[seed.best_epoch for seed in seeds],
        diverged=[seed.seed for seed in seeds if seed.diverged],
        splits={"valid": by_metric([seed.valid_metrics() for seed in seeds])},
        impressions={"valid": count_scored(logs["valid"].impressions)},
        synthetic=any(log.synthetic for log in logs.values()),
        word_vectors=provenance.describe_word_vectors(spec.settings, setup.data.fingerprints),
        overlaps=[],
    )


def _refit(setup: Setup, spec: RunSpec, chosen: Results) -> tuple[Setup, Workdir, Results]:
    """Trains each seed anew on the training and validation data, up to its best epoch."""
    notes.say("refitting on the training and validation data")
    experiment, data = setup.experiment, setup.data
    logs = dict(data.logs(experiment.parsing))
    logs["train"] = for_training(merge([logs["train"], logs.pop("valid")]))
    joined = Setup(experiment, data, *encode_splits(logs, experiment.fields, data.word_vectors))
    again = dataclasses.replace(spec, workdir=spec.workdir.refit(chosen.best_epochs))
    rules = {
        seed: StoppingRule(epochs, select_by=None, first_epoch=min(epochs, 1))
        for seed, epochs in zip(chosen.seeds, chosen.best_epochs, strict=True)
        if epochs is not None
    }
    seeds = _fit(joined, {again: rules})[again]
    diverged = [seed.seed for seed in seeds if seed.diverged]
    return joined, again.workdir, with_diverged(chosen, diverged)


def _require_defined_metric(setup: Setup) -> None:
    """Refuses, before any training, a `select_by` that the validation data leaves undefined."""
    if (name := setup.experiment.settings["train.select_by"]) in ("auc", *setup.experiment.metrics):
        return
    evaluator = setup.evaluators["valid"]
    shown = evaluator.log.impressions.candidates
    if pd.isna(evaluator.measure_scores(shown.with_values(shown.values.astype("f")))[0][name]):
        raise _undefined_metric(name)


def _undefined_metric(name: str) -> InputError:
    return InputError(f"{name} is NaN on the validation data, so it cannot be train.select_by")


def _describe(setup: Setup, specs: Sequence[RunSpec]) -> None:
    settings, size = setup.experiment.settings, sum(setup.parameters.values())
    chosen = dict.fromkeys(spec.settings["objective"] for spec in specs)
    objectives = " and ".join(name_of(name) if is_custom(name) else name for name in chosen)
    count = f"{jax.device_count()} devices: " if jax.device_count() > 1 else ""
    notes.say(
        f"{provenance.describe_model(settings)}, {objectives}: {size:,} parameters, "
        f"{settings['precision']} on {count}{jax.local_devices()[0].device_kind}"
    )
