"""What a table's columns are, and how their values become the numbers that a model reads.

- `cells` reads one column as numbers or as text, with the help of `numerals`, `dates` and `spelling`.
- `kinds` infers what it holds, unless the user's `declarations` say. `numbers` and `grids` describe its numbers.
- `schema` is the description that a model stores. `privacy` takes out of it what too few sets have.
- `values` reads later cells by that description, and `records` holds the result.
- `encoding`, `scales` and `segments` work on those values in TensorFlow, alike in Python and in a served graph.
"""
