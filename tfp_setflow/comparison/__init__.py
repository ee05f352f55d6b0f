"""Sets a synthetic table beside the real one. Nothing here imports TensorFlow.

- `comparing` is `sf.compare`. It has `reading` read the tables, and returns the `result`.
- The figures come from `distributions`, `slopes`, `detection`, `closeness` and `broken_rules`.
- `page` writes them as HTML, with the `pictures`.
"""
