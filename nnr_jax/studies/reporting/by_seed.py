"""The rows of results.csv."""

from collections.abc import Sequence

import pandas as pd

from nnr_jax.studies.cells import Cell


def by_seed(cells: Sequence[Cell]) -> pd.DataFrame:
    """A row per cell and seed. Metrics are fractions, and those without a prefix are the test's."""
    tables = []
    for cell in cells:
        epochs = {
            seed: run.results.best_epochs[run.results.seeds.index(seed)]
            for seed, run in cell.run_of.items()
            if run.results
        }
        axes = {"model": cell.model, "fusion": cell.fusion, "objective": cell.objective}
        seeds = pd.Index(cell.run_of)
        table = pd.DataFrame({**axes, "seed": seeds, "status": seeds.map(cell.status)}, seeds)
        table = table.join([cell.metrics("test"), cell.metrics("valid").add_prefix("valid_")])
        counts = cell.context.get("parameters")
        facts = {
            "name": cell.given_name or cell.name,
            "temperature": cell.temperature,
            "temperature_source": cell.first.temperature_source,
            "temperature_at_edge": cell.at_edge,
            "best_epoch": pd.Series(epochs, dtype="Float64").convert_dtypes(),
            "train_seconds": cell.train_seconds(),
            "parameters": sum(counts.values()) if counts else None,
            "synthetic": any(run.results.synthetic for run in cell.runs if run.results),
            "word_vectors": cell.word_vectors,
            "protocol": cell.protocol,
            "overlap": "; ".join(cell.overlaps) or None,
            "error": cell.first.error,
        }
        tables.append(table.loc[seeds].assign(**{**cell.variant, **facts}))
    return pd.concat(tables, ignore_index=True).astype({"parameters": "Int64"})
