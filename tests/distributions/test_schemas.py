import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.distributions.closed_form import ClosedForm
from mcbayes.distributions.schemas import CLOSED_FORM_SCHEMAS, decode_closed_form, encode_closed_form
from mcbayes.distributions.truncated import Truncated, UnnormalizedDensity
from tests.distributions.closed_forms import describe_closed_form, sample_closed_form

FORMAT_1 = json.loads((Path(__file__).parent / "data" / "closed_forms_v1.json").read_text())


def test_format_1_fixtures_cover_every_schema():
    text = " ".join(stored["text"] for stored in FORMAT_1.values())
    assert [schema.tag for schema in CLOSED_FORM_SCHEMAS if f'["{schema.tag}"' not in text] == []


@pytest.mark.parametrize("tag", FORMAT_1)
def test_format_1_decodes_and_round_trips_through_format_2(tag):
    stored = FORMAT_1[tag]
    closed_form = decode_closed_form(stored["text"])
    actual = describe_closed_form(closed_form)
    np.testing.assert_allclose(actual["quantiles"], stored["quantiles"], rtol=1e-7, atol=1e-9)
    assert (actual["hyperparameters"], actual["conjugate"]) == (stored["hyperparameters"], stored["conjugate"])
    converted = describe_closed_form(decode_closed_form(encode_closed_form(closed_form)))
    np.testing.assert_allclose(converted["quantiles"], actual["quantiles"], rtol=1e-12)
    assert converted["hyperparameters"] == actual["hyperparameters"]


def test_dirichlet_result_round_trips_through_a_file(tmp_path):
    posterior = sample_closed_form("Dirichlet")
    posterior.save(tmp_path / "fit.nc")
    assert str(mb.load(tmp_path / "fit.nc")) == str(posterior)
    assert posterior.to_arviz().posterior["p"].shape == (2, 50, 3)


class CustomExponential(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-x)


@pytest.mark.parametrize(
    "distribution",
    [
        CustomExponential(a=0, name="custom")(),
        CustomExponential(a=0, name="norm")(),
        Truncated(UnnormalizedDensity({np.log: 1}), 1, 2),
    ],
    ids=["unknown_name", "scipy_name", "callable_statistic"],
)
def test_result_with_a_custom_family_is_saved_by_its_draws(distribution, tmp_path):
    posterior = replace(sample_closed_form("scipy"), closed_form=ClosedForm.from_marginals({"rate": distribution}))
    posterior.save(tmp_path / "fit.nc")
    loaded = mb.load(tmp_path / "fit.nc")
    assert loaded.closed_form is None
    assert "custom family" in str(loaded)
    np.testing.assert_array_equal(loaded["rate"], posterior["rate"])


@pytest.mark.parametrize(
    "text", ['["scipy", "describe", ["tuple", []], ["dict", {}]]', '["Path", ["dict", {}]]', "3", "{"]
)
def test_malformed_text_and_other_scipy_names_are_rejected(text):
    with pytest.raises(ValueError, match="damaged"):
        decode_closed_form(text)
