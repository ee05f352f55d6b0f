"""Sets of numbers: the Set Flow model, its fitting, its answers and its signatures.

- The model: `set_flow.py` builds one of the `presets.py` as a `padded_flow.py`, which `graphs.py` traces. It takes sets
  by `batches.py`, `datasets.py` and `normalization.py`. `fitted_flow.py` adds a schema and the folds.
- Fitting, for `SetDensity`: `screening.py` checks the sets. `fitting.py` follows a `plan.py`, trains on
  `training_sets.py`, and compares with `baselines.py`.
- Answers: `latent_model.py` gives a set's `posterior.py`, and `batch_queries.py` those of many. `answers.py` asks
  them, and `detector.py` scores the statistics of `anomalies.py`.
- Serving: `signatures.py`.

`surfaces/` has what is particular to surfaces in space.
"""
