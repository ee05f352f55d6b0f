"""The mixed model that the rows of a table start from: a joint normal law of all numbers of a set.

    number = what all sets share + the set's level at the row's time + noise

All sets share an effect of each category and of the set's own columns, and a curve in time with seasons. A set's level
moves along a slope of its own, and both wander. Levels, slopes, their changes and the noise each have a full
covariance between the columns. Time is the order column. Without one, a set has a level alone.

    parameters.py      what a model stores
    shared_effects.py  fits what all sets share, in NumPy
    trends.py          says how the shared curve goes on past the fitted times, in NumPy
    covariances.py     fits the covariances, in NumPy
    fitting.py         alternates between those two
    rescaling.py       chooses scales on which a trend can go on
    layer.py           holds a model as weights, and reads a table's cells for it
    states.py          what the other rows of a set tell of its level and slope, in TensorFlow
    prediction.py      each number's law given that, and given the earlier numbers of its row
"""
