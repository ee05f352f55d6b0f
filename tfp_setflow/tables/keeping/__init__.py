"""Makes the model of a table keep the table's rules.

Cells are drawn one after another, so each cell's law is cut to what the rules allow beside the cells before it. That
keeps rules that overlap, and every law still adds up to 1.

- `rulebook.py` is what a model stores of its rules, and `choosing.py` makes one. Neither imports TensorFlow.
- `slots.py` lays out the values that rules read, and `column_order.py` puts computed columns after their terms.
- `inequalities.py`, `equations.py`, `keys.py` and `along_clock.py` each say what one family of rules allows.
- `keeper.py` joins those into what is `allowed.py`, and `cuts.py` cuts the laws of cells to the result.
- `settling.py` and `consecutive.py` make filled values agree with each other.
- `whole_tables.py` names the rules that rows break, and makes the sets of one answer agree.
"""
