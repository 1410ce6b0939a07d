from dataclasses import dataclass

import numpy as np
import pytest

from mcbayes.exceptions import DecodeError
from mcbayes.serialization.codec import RawRecord
from mcbayes.serialization.schema import Schema
from mcbayes.serialization.state import StateCodec


@dataclass(frozen=True)
class Chain:
    draws: np.ndarray


@dataclass(frozen=True)
class NestedState:
    chains: tuple[Chain, ...]


@dataclass(frozen=True)
class FlatState:
    draws: np.ndarray


def flatten_state(state):
    return RawRecord("flat", {"draws": np.concatenate([chain.fields["draws"] for chain in state.fields["chains"]])}, 1)


OLD_CODEC = StateCodec(
    NestedState, [Schema(NestedState, "nested", {"chains": "chains"}), Schema(Chain, "chain", {"draws": "draws"})]
)
NEW_CODEC = StateCodec(FlatState, [Schema(FlatState, "flat", {"draws": "draws"})], migrations=[flatten_state])


def test_migration_restructures_a_state_without_its_old_classes():
    encoded = OLD_CODEC.encode_state(NestedState((Chain(np.arange(2)), Chain(np.arange(2, 4)))))
    state = NEW_CODEC.decode_state(encoded, OLD_CODEC.version)
    assert state.draws.tolist() == [0, 1, 2, 3]
    assert NEW_CODEC.decode_state(NEW_CODEC.encode_state(state), NEW_CODEC.version).draws.tolist() == [0, 1, 2, 3]


def test_later_version_raises():
    with pytest.raises(DecodeError, match="version 2"):
        OLD_CODEC.decode_state(NEW_CODEC.encode_state(FlatState(np.arange(2))), NEW_CODEC.version)
