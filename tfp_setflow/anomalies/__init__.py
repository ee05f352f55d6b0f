"""Anomaly scores of sets and of their rows, with p-values and verdicts. docs/queries.md describes them for users.

A set goes through these files in turn:

1. `statistics` and `spacing` hold what a model and the distances between rows say about it.
2. `profiler` sums it up without the model, in a vector of traits such as each column's mean: its profile.
3. `peers` measures how far that profile departs from those of ordinary sets, and `comparison` does so for its size.
4. `scorer` makes three scores of these signs, and `reference` ranks the largest among those of ordinary sets.
5. `verdicts` says in words what is odd, and `results` makes the tables that a user gets.

What is stored about the ordinary sets never holds one of them: `aggregates` has the summaries that allow that.
`format_6` serves only the models of earlier releases, and nothing else depends on how it works.
"""
