"""Validation of scalar arguments."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcbayes.validation.arguments import validate_integer, validate_number


@given(st.integers(0, 10**400))
def test_integers_of_any_size_are_returned_exactly(value):
    assert validate_integer("seed", value, 0) == value


@pytest.mark.parametrize("value", [1000, 1e3, np.uint16(1000), np.float32(1000)])
def test_integral_values_become_python_integers(value):
    actual = validate_integer("max_calls", value, 1)
    assert (actual, type(actual)) == (1000, int)


@pytest.mark.parametrize("validate", [validate_number, validate_integer])
@pytest.mark.parametrize("value", [True, np.True_, "3", None, 3j, [3]])
def test_values_that_are_not_real_numbers_raise_type_error(validate, value):
    with pytest.raises(TypeError, match=r"^count must be .* of 1 or more, not "):
        validate("count", value, 1)


@pytest.mark.parametrize("validate", [validate_number, validate_integer])
@pytest.mark.parametrize("value", [0, 1001, math.nan, math.inf])
def test_values_out_of_range_raise_value_error(validate, value):
    with pytest.raises(ValueError, match=f"from 1 to 1,000, not {value}"):
        validate("count", value, 1, 1000)


@pytest.mark.parametrize("value", [2.5, math.inf])
def test_fractions_and_infinity_are_numbers_but_not_integers(value):
    assert validate_number("count", value, 1) == value
    with pytest.raises(ValueError, match="count must be an integer"):
        validate_integer("count", value, 1)
