"""The description of a chain in cobaya's .updated.yaml file."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mcbayes.results.io.chain_text import Range, import_label, read_text

PRIOR_KEYS = ("dist", "min", "max", "periodic")  # the other keys are arguments of the scipy distribution


class CobayaInfo(NamedTuple):
    """The names of the sampled parameters, labels and ranges by name, and properties with GetDist's keys."""

    sampled_names: set[str]
    labels: dict[str, str | None]
    ranges: dict[str, Range]
    properties: dict[str, str]


def read_cobaya_info(path: Path) -> CobayaInfo:
    """Read the file. Raises ValueError if it is malformed."""
    text = read_text(path)
    try:
        # BaseLoader builds only strings, lists and dicts, whatever Python tags the file has.
        return _interpret_info(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a valid description of a cobaya run: {error}") from error


def _interpret_info(info: Mapping[str, Any]) -> CobayaInfo:
    parameters = {name: _to_mapping(entry) for name, entry in info["params"].items()}
    additions = _to_mapping(_to_mapping(info.get("post")).get("add"))
    for name, entry in _to_mapping(additions.get("params")).items():
        parameters[name] = {**parameters.get(name, {}), **_to_mapping(entry)}
    sampler_name, options = next(iter(_to_mapping(info.get("sampler")).items()), ("", None))
    options = _to_mapping(options)
    properties = {"sampler": options.get("sampler_type", "nested" if sampler_name == "polychord" else sampler_name)}
    if "post" not in info:  # post-processing removes the tempering
        properties["temperature"] = str(_parse_number(options.get("temperature"), 1.0))
    return CobayaInfo(
        {name for name, entry in parameters.items() if "prior" in entry},
        {name: import_label(name, entry.get("latex", "")) for name, entry in parameters.items()},
        {name: _read_range(entry) for name, entry in parameters.items()},
        properties,
    )


def _to_mapping(entry: Any) -> Mapping[str, Any]:
    return entry if isinstance(entry, Mapping) else {}


def _parse_number(text: str | None, default: float) -> float:
    return default if text in (None, "", "null", "~") else float(str(text).replace(".inf", "inf"))


def _read_range(entry: Mapping[str, Any]) -> Range:
    from scipy import stats

    if "prior" not in entry and "value" in entry and "lambda" not in entry["value"]:
        try:
            return Range(float(entry["value"]), float(entry["value"]))
        except TypeError, ValueError:  # a setting that is not a number
            return Range(-math.inf, math.inf)
    prior = entry.get("prior", entry)
    prior = dict(zip(("min", "max"), prior, strict=True)) if isinstance(prior, list) else prior
    is_periodic = "true" in (str(entry.get("periodic")).lower(), str(prior.get("periodic")).lower())
    if "prior" not in entry or "min" in prior or "max" in prior:
        return Range(_parse_number(prior.get("min"), -math.inf), _parse_number(prior.get("max"), math.inf), is_periodic)
    family = getattr(stats, prior.get("dist", "uniform"))
    if not isinstance(family, stats.rv_continuous):
        raise ValueError(f"dist: {prior['dist']} is not a continuous scipy distribution")
    arguments = {key: _parse_number(value, math.nan) for key, value in prior.items() if key not in PRIOR_KEYS}
    low, high = family.support(**arguments)
    return Range(float(low), float(high), is_periodic)
