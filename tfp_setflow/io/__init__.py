"""Reads and writes tables, clouds, meshes and arrays.

Reading goes through these steps, none of which imports TensorFlow:

1. `sources` turns what the user gave into sources (files, DataFrames or arrays), and reads them one by one.
2. `tables` opens a source of any tabular format as a `Table`. `arrays` and `geometry` open the other formats.
3. `grouped` groups a table's rows into sets.
4. `sets` keeps only their numbers, for a flow. `grouped_reading` keeps all their cells, for the model of a table.

`writing` writes results, and `atomic` sees to it that no reader finds half a file.
"""
