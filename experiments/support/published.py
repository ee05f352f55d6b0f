"""The published likelihoods of ModelNet40's test shapes, in nats a point, and the tasks that they are of."""

from typing import NamedTuple


class Task(NamedTuple):
    """A column of Table 1 in "Set Flow: A Permutation Invariant Normalizing Flow"."""

    title: str
    classes: str  # as the flag --class takes them
    is_labelled: bool = False


TASKS = {
    "airplane": Task("airplane", "airplane"),
    "chair": Task("chair", "chair"),
    "all": Task("all classes", "all"),
    "labelled": Task("all classes, with labels", "all", is_labelled=True),
}


class Published(NamedTuple):
    model: str
    figures: dict[str, float]  # by task


# By the preset that stands for each model.
TABLE_1 = {
    "paper": Published("Set Flow", {"airplane": 4.10, "chair": 2.045, "all": 2.143, "labelled": 2.311}),
    "pilet_vae": Published("PILET-VAE", {"airplane": 4.08, "chair": 2.03, "all": 2.13, "labelled": 2.29}),
    "pilet": Published("PILET", {"airplane": 3.75, "chair": 1.47, "all": 1.58, "labelled": 1.94}),
    "bruno": Published("BRUNO", {"airplane": 2.6, "chair": 0.79, "all": 0.75, "labelled": 0.64}),
}
# From FlowScan's own paper, and under its own protocol.
FLOWSCAN = Published("FlowScan", {"airplane": 4.81, "chair": 2.58})
