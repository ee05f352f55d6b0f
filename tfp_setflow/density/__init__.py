"""`SetDensity`, over a flow of numbers or the model of a table, which it knows only through `protocols.py`.

`estimator.py` is the way in. It reads by `reading.py`, fits by `fitting.py`, and asks `fitted.py`. A set's class is
predicted by `classes.py` and its number by `set_target.py`, both from the readouts of `encoder.py`.
"""
