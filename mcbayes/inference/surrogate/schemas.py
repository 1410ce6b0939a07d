"""The state that a checkpoint stores for the surrogate method."""

from dataclasses import dataclass

from mcbayes.numerics.arrays import Array
from mcbayes.serialization.schema import Schema
from mcbayes.serialization.state import StateCodec


@dataclass(frozen=True)
class ArchiveState:
    """The inputs (n, inputs) and the predictions (n, m) of the forward model."""

    inputs: Array
    predictions: Array


STATE_SCHEMAS = (Schema(ArchiveState, "SurrogateArchive", {"inputs": "inputs", "predictions": "predictions"}),)
STATE_CODEC = StateCodec(ArchiveState, STATE_SCHEMAS)
