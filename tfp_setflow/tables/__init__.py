"""Tables of sets: their model, its fitting, its answers and its signatures.

The model is autoregressive: it gives each cell a law given the cells before it. Noise maps to a table many to one, so
it is a distribution and no bijector.

- The model: `table_model.py` joins two of `row_model.py`, which lists its own parts. `fitted_table.py` adds the folds.
- Fitting: `screening.py` and `schema.py` describe the table. `fitting.py` follows a `plan.py`, tries the
  `order_columns.py`, and trains on `batches.py`.
- Answers: `answers.py` asks `new_sets.py`, `filling.py` and `anomalies.py`, and writes results by `frames.py` and
  `new_cells.py`. `resampling.py` conditions new sets, and `agreement.py` makes filled values keep the rules.
- Serving: `signatures.py`, over the tensors of `requests.py`.
"""
