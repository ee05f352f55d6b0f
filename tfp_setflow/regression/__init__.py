"""Predictive distributions of targets given features: the model, its fitting, its answers and its signatures.

`FlowRegressor`, in `estimator.py`, is the way in. Its work passes through these files in turn:

- Reading: `features.py` and `targets.py` read a user's data, and `table_columns.py` does so for the command.
  `training_rows.py` makes the rows that are trained on.
- Fitting: `fitting.py` follows a `plan.py`. It fits the `derived_features.py`, which come from
  `feature_statistics.py`, `trees.py` and `neighbors.py`, and then the classical part. Then it trains the `members.py`
  by `xla_steps.py`. `assessment.py` reports on held-out rows.
- The classical part, `classical.py`, serves rows that are unlike the training rows. `classical_fitting.py` finds the
  table's `structure.py` and a `target_scale.py`, and fits the `gaps.py` and a `start.py`. A start is a `mixed_model.py`
  with a `design.py`, which `start_design.py` chooses; `start_fitting.py` validates it.
- The model: an `ensemble.py` mixes several of `regression_flow.py`, each of one of the `families.py`, and each as a
  `placed_flow.py`.
- Answers: the model gives a `predictive.py` within a `support.py`, or for a lone target a `cell_predictive.py` of
  `target_cells.py`. `summaries.py` reads quantiles and intervals from those, and `signatures.py` serves them.
  `questions.py` asks for them through a graph if the rows are few. `contributions.py` says what moved one of them.

`FlowHead`, in `flow_head.py`, puts the same families and distribution on a user's own Keras model. `flow_loss.py`
trains that model, and `head_signatures.py` serves it.
"""
