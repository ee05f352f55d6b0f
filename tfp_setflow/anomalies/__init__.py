"""From statistics of sets to anomaly scores, p-values and verdicts. Nothing here knows a model."""
