"""The true evaluations of a run, which are all that its checkpoint stores.

The method is a deterministic function of the seed and these evaluations, so a resumed run repeats its own computation
from the start and finds every earlier call here.
"""

import numpy as np

from mcbayes.execution.run_context import RunContext
from mcbayes.inference.surrogate.forward_model import ForwardModel
from mcbayes.inference.surrogate.schemas import STATE_CODEC, ArchiveState
from mcbayes.model.outputs import RESIDUALS, LikelihoodOutput
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import suspend_cancellation

VERIFIED_POINT_COUNT = 2


class EvaluationArchive:
    """Calls the forward model once for each distinct value of its inputs, and commits the result.

    Attributes:
        request_count: The distinct inputs requested so far. Unlike the call count, it is the same in a resumed run.
    """

    def __init__(self, forward_model: ForwardModel, context: RunContext) -> None:
        self.forward_model, self._context = forward_model, context
        context.evaluator.preserve_every_call()
        self._state = context.restore_state(STATE_CODEC)
        stored_inputs = () if self._state is None else self._state.inputs
        self._row_indices = {inputs.tobytes(): index for index, inputs in enumerate(stored_inputs)}
        self._requested_points: dict[bytes, Array] = {}

    @property
    def request_count(self) -> int:
        return len(self._requested_points)

    def get_points(self) -> Array:
        """Return one point for each distinct input requested so far, shape (request_count, d)."""
        return np.array(list(self._requested_points.values()))

    def contains_points(self, points: Array) -> Array:
        """Return whether the predictions at each of `points` (n, d) were requested before."""
        return np.array([key in self._requested_points for key in self._compute_keys(points)], bool)

    def evaluate_predictions(self, points: Array) -> Array:
        """Return the true predictions, shape (n, m), at one or more `points` (n, d) in the prior's support.

        Raises:
            RunStoppedError: A limit of the budget has been reached.
            ValueError: The likelihood is random.
        """
        keys = self._compute_keys(points)
        points_by_key = dict(zip(keys, points.copy(), strict=True))
        if new_points := [point for key, point in points_by_key.items() if key not in self._row_indices]:
            with suspend_cancellation():
                self._add_evaluations(np.array(new_points))
        assert self._state is not None
        self._requested_points = points_by_key | self._requested_points
        return self._state.predictions[[self._row_indices[key] for key in keys]]

    def evaluate_rows(self, output: LikelihoodOutput, points: Array) -> Array:
        """Return the rows of `LOG_LIKELIHOOD` or `RESIDUALS`. See `evaluate_predictions`."""
        return self.forward_model.compute_likelihood(points, self.evaluate_predictions(points), output is RESIDUALS)

    def _compute_keys(self, points: Array) -> list[bytes]:
        return [inputs.tobytes() for inputs in points[:, self.forward_model.is_input]]

    def _add_evaluations(self, points: Array) -> None:
        forward_model, evaluator, state = self.forward_model, self._context.evaluator, self._state
        rows = evaluator.evaluate_output(forward_model.output, points)
        inputs, predictions = points[:, forward_model.is_input], rows[:, forward_model.prediction_columns]
        if state is None:
            best = np.argsort(-rows[:, 0], kind="stable")[:VERIFIED_POINT_COUNT]
            evaluator.verify_determinism(points[best], forward_model.compute_likelihood(points, predictions)[best])
        else:
            inputs, predictions = np.vstack([state.inputs, inputs]), np.vstack([state.predictions, predictions])
        self._row_indices |= {
            key: index for index, key in enumerate(self._compute_keys(points), len(self._row_indices))
        }
        self._state = ArchiveState(inputs, predictions)
        self._context.commit_state(self._state)
