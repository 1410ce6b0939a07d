"""Stored forms of closed-form posteriors."""

import json
from typing import Any

import numpy as np
from scipy import stats

from mcbayes.distributions.closed_form import ClosedForm, ParameterBlock
from mcbayes.distributions.mixture import Mixture
from mcbayes.distributions.multivariate import Dirichlet, Gaussian, GaussianInverseGamma
from mcbayes.distributions.scipy_adapter import FAMILY_TYPES, inverse_chi
from mcbayes.distributions.tabulated import Enumerated, Tabulated
from mcbayes.distributions.truncated import Truncated, UnnormalizedDensity
from mcbayes.exceptions import DecodeError
from mcbayes.serialization.codec import Codec
from mcbayes.serialization.schema import Schema, StoredFields

FROZEN_DISTRIBUTION = stats.distributions.rv_frozen


def _find_family(name: str) -> Any:
    """Return the distribution family with this stored name, or None."""
    family = inverse_chi if name == "inverse_chi" else getattr(stats, name, None)
    return family if isinstance(family, FAMILY_TYPES) else None


def _build_frozen_distribution(fields: StoredFields) -> Any:
    if (family := _find_family(fields["family"])) is None:
        raise DecodeError(f"{fields['family']!r:.80} is not a scipy distribution")
    return family(*fields["args"], **fields["keywords"])


def _build_mixture(fields: StoredFields) -> Mixture:
    return Mixture(fields["components"], log_weights=fields["log_weights"])


CLOSED_FORM_SCHEMAS = (
    Schema(ClosedForm, "ClosedForm", {"names": "names", "blocks": "blocks", "conjugate": "conjugate"}),
    Schema(
        ParameterBlock,
        "Block",
        {"names": "names", "distribution": "distribution", "hyperparameters": "hyperparameters", "box": "joint_bounds"},
    ),
    Schema(Truncated, "Truncated", {"base": "base", "low": "low", "high": "high"}),
    Schema(UnnormalizedDensity, "Kernel", {"terms": "terms"}),
    Schema(Gaussian, "Gaussian", {"mean": "mean", "root": "precision_factor"}),
    Schema(
        GaussianInverseGamma,
        "GaussianInverseGamma",
        {"coefficients": "coefficients", "shape": "shape", "scale": "scale", "power": "power"},
    ),
    Schema(Dirichlet, "Dirichlet", {"alpha": "alpha"}),
    Schema(Tabulated, "Tabulated", {"panels": "panels", "values": "values", "decays": "decays", "bounds": "bounds"}),
    Schema(Enumerated, "Enumerated", {"values": "values", "masses": "masses"}),
    Schema(Mixture, "Mixture", {"components": "components", "log_weights": "log_weights"}, factory=_build_mixture),
    Schema(
        FROZEN_DISTRIBUTION,
        "scipy",
        {"family": "dist.name", "args": "args", "keywords": "kwds"},
        factory=_build_frozen_distribution,
    ),
)
_CODEC = Codec(*CLOSED_FORM_SCHEMAS)


def encode_closed_form(closed_form: ClosedForm) -> str | None:
    """Return strict JSON, or None if `closed_form` depends on a user's code, which is never stored."""
    if any(_depends_on_user_code(block.distribution) for block in closed_form.blocks):
        return None
    return _CODEC.encode_json(closed_form)


def decode_closed_form(text: str) -> ClosedForm:
    """Invert `encode_closed_form`, or decode the lists of format 1. Raises ValueError for malformed `text`."""
    try:
        if not text.startswith("["):
            return _CODEC.decode_json(text, ClosedForm)
        closed_form = _decode_format_1(json.loads(text))
        if not isinstance(closed_form, ClosedForm):
            raise DecodeError(f"found a {type(closed_form).__name__}")
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"The stored closed form is damaged: {error}.") from error
    return closed_form


def _depends_on_user_code(distribution: Any) -> bool:
    if isinstance(distribution, Mixture):
        return any(map(_depends_on_user_code, distribution.components))
    if isinstance(distribution, Truncated):
        return _depends_on_user_code(distribution.base)
    if isinstance(distribution, UnnormalizedDensity):
        return any(map(callable, distribution.terms))
    if isinstance(distribution, FROZEN_DISTRIBUTION):
        return type(distribution.dist) is not type(_find_family(distribution.dist.name))
    return False


def _decode_format_1(node: Any) -> Any:
    """In format 1, every node but a scalar is a list that starts with its tag."""
    match node:
        case ["array", items]:
            return np.array(items)
        case ["list", items]:
            return list(map(_decode_format_1, items))
        case ["tuple", items]:
            return tuple(map(_decode_format_1, items))
        case ["dict", dict(items)]:
            return {key: _decode_format_1(item) for key, item in items.items()}
        case ["Mixture", components, log_weights]:
            fields = {"components": _decode_format_1(components), "log_weights": _decode_format_1(log_weights)}
            return _CODEC.build_record("Mixture", fields)
        case ["scipy", family, args, keywords]:
            fields = {"family": family, "args": _decode_format_1(args), "keywords": _decode_format_1(keywords)}
            return _CODEC.build_record("scipy", fields)
        case [tag, ["dict", dict()] as stored_fields]:
            return _CODEC.build_record(tag, _decode_format_1(stored_fields))
    return node
