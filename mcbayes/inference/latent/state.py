"""The whole state of a run of the latent method, as one record that a checkpoint stores."""

from dataclasses import dataclass

from mcbayes.inference.gradient.state import ChainRecord
from mcbayes.inference.latent.warm_up import LatentWarmUp


@dataclass(frozen=True, kw_only=True)
class LatentState(ChainRecord):
    """The state between two stages. `warm_up` holds the kernel and the walkers, once the posterior is located."""

    warm_up: LatentWarmUp | None = None
