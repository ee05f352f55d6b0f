"""What `FlowRegressor` does to fit, and to summarise a prediction."""
