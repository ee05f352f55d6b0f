"""Rules that every row of a table keeps, such as `day <= futime`. Nothing here imports TensorFlow.

- `table` holds the values that rules are about, and `base` says what every rule can do.
- The kinds are in `orders`, `formulas`, `lookups` and `sequences`. `parsing` reads their text.
- `checking` names a row that breaks a rule, and joins the rules that a user declares to those that are found.
- `finding` runs the search for each kind, and `evidence` says whether a rule holds by more than chance.

`tables/keeping/` makes a model keep them. A rule names columns, and holds none of their values.
A found one may have a factor or a step that many sets share.
"""
