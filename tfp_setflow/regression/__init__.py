"""Predictive distributions of targets given features: the model, its fitting, its answers and its signatures.

`FlowRegressor`, in `estimator.py`, is the way in. Its work passes through these files in turn:

- Reading: `features.py` and `targets.py` read a user's data, and `table_columns.py` does so for the command.
  `training_rows.py` makes the rows that are trained on.
- Fitting: `fitting.py` follows a `plan.py`. It fits the `derived_features.py`, which come from
  `feature_statistics.py`, `trees.py` and `neighbors.py`, and then trains the `members.py` by `xla_steps.py`.
  `assessment.py` reports on held-out rows.
- The model: an `ensemble.py` mixes several of `regression_flow.py`, each of one of the `families.py`.
- Answers: the model gives a `predictive.py` within a `support.py`, or for a lone target a `cell_predictive.py` of
  `target_cells.py`. `summaries.py` reads quantiles and intervals from those, and `signatures.py` serves them.

`FlowHead`, in `flow_head.py`, puts the same families and distribution on a user's own Keras model. `flow_loss.py`
trains that model, and `head_signatures.py` serves it.
"""
