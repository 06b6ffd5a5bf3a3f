"""Fetches MIND and GloVe from Hugging Face into the cache."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from nnr_jax.errors import InputError, LicenceError, require_choice
from nnr_jax.files import cache_folder

MIND_LICENCE = (
    "MIND (Wu et al., 2020) is under the Microsoft Research License Terms: for non-commercial "
    "research, and not to be redistributed. Read them at https://msnews.github.io."
)


@dataclasses.dataclass(frozen=True)
class Download:
    """Files in a Hugging Face repository. `files` names each by the setting that it serves."""

    repository: str
    kind: str
    files: dict[str, str]
    licence: str | None = None

    @property
    def page(self) -> str:
        section = "datasets/" if self.kind == "dataset" else ""
        return f"https://huggingface.co/{section}{self.repository}"

    def path(self, role: str) -> Path:
        """Where a file lies once it has been downloaded."""
        return cache_folder() / "downloads" / self.files[role]


def _mind(**files: str) -> Download:
    return Download("yjw1029/MIND", "dataset", files, MIND_LICENCE)


# As in the paper, the labelled dev split is the test data.
DATASETS = {
    "mind-small": _mind(train="MINDsmall_train.zip", test="MINDsmall_dev.zip"),
    "mind-large": _mind(
        train="MINDlarge_train.zip", test="MINDlarge_dev.zip", leaderboard="MINDlarge_test.zip"
    ),
}
GLOVE = Download("stanfordnlp/glove", "model", {"word_vectors": "glove.840B.300d.zip"})
DOWNLOADS = {**DATASETS, "glove": GLOVE}
# The impressions with a history in the train and dev files, as in the paper's Table 1.
RELEASES = {(153_727, 70_938): "MINDsmall", (2_186_683, 365_201): "MINDlarge"}


def mind_release(with_history: Mapping[str, int]) -> str | None:
    """The release whose sizes these logs have exactly, if any."""
    train = with_history["train"] + with_history.get("valid", 0)
    return RELEASES.get((train, with_history.get("test", 0)))


def download(name: str, *, accept_licence: bool = False) -> list[Path]:
    """Fetches MIND or GloVe into the cache, and returns the files. Those already there are kept.

    Args:
        name: "mind-small", "mind-large" or "glove".
        accept_licence: Whether you accept MIND's licence, which allows only research.
    """
    require_choice("the download", name, DOWNLOADS)
    wanted = DOWNLOADS[name]
    if wanted.licence and not accept_licence:
        raise LicenceError(wanted.licence)
    paths = [wanted.path(role) for role in wanted.files]
    for path in paths:
        if not path.exists():
            _fetch(wanted, path)
    return paths


def _fetch(wanted: Download, path: Path) -> None:
    from huggingface_hub import errors, hf_hub_download

    by_hand = f"or get {path.name} from {wanted.page} and put it in {path.parent}"
    try:
        hf_hub_download(
            wanted.repository,
            path.name,
            repo_type=wanted.kind,
            local_dir=path.parent,
            endpoint=os.environ.get("HF_ENDPOINT"),
        )
    except (errors.GatedRepoError, errors.RepositoryNotFoundError):
        raise InputError(
            f"{wanted.repository} is gated or private: accept its terms on its page and run "
            f"`hf auth login`, {by_hand}"
        ) from None
    # The hub's releases differ in their HTTP client, and so in what a broken transfer raises.
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"could not fetch {wanted.repository} ({cause}); check the connection and try again, "
            f"set HF_ENDPOINT to a mirror, {by_hand}"
        ) from error
