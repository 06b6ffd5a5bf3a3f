"""The file or frame that some rows came from, as messages name it."""

import dataclasses

import numpy as np

from nnr_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Origin:
    """A file or a frame. Its `unit` is "line", counted from 1, or "row", counted from 0."""

    name: str
    unit: str = "row"
    is_frame: bool = False

    @classmethod
    def frame(cls, role: str) -> "Origin":
        return cls(f"the {role} frame", is_frame=True)

    def error(self, number: int | np.integer, cause: str) -> InputError:
        return InputError(f"{self}, {self.unit} {number}: {cause}")

    def advice(self, setting: str) -> str:
        """How to give a setting: as an argument of `from_frames`, or in the config."""
        return f"pass {setting} to from_frames" if self.is_frame else f"set data.{setting}"

    def __str__(self) -> str:
        return self.name
