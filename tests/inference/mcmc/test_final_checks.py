"""Mass that the final check finds undercovered is judged by the warm-up's standard."""

import pytest

import mcbayes as mb
from mcbayes.inference.mcmc import final_checks


def test_undercovered_mass_that_can_move_a_quantile_is_not_converged(monkeypatch):
    # At the default ESS, the 97.5% quantile's level has a standard error of 0.0025.
    monkeypatch.setattr(final_checks, "cover_heavy_candidates", lambda state, *_: (state.proposal, 0.005))
    with pytest.warns(mb.ConvergenceWarning, match="mass may be missing"):
        mb.sample(mb.Model({"x": (-9, 9)}, lambda x: -x * x / 2), ess=200, seed=1, progress=False)
