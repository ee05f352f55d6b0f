"""The flags of every command that reads point clouds."""

from typing import Any

from absl import flags

from tfp_setflow.data import download, modelnet, procedural
from tfp_setflow.data.shapes import Splits

_DOWNLOAD_DIR = "~/.cache/tfp_setflow"

DATA_DIR = flags.DEFINE_string("data_dir", None, "Prepared .npz clouds, the official OFF tree or the HDF5 release.")
DOWNLOAD = flags.DEFINE_bool("download", False, f"Fetch the official archive into --data_dir, or {_DOWNLOAD_DIR}.")
DOWNLOAD_URL = flags.DEFINE_string("download_url", download.OFFICIAL_URL, "The archive's address, for a mirror.")
DOWNLOAD_SHA256 = flags.DEFINE_string("download_sha256", download.OFFICIAL_SHA256, "The archive's expected hash.")


def are_real() -> bool:
    return DOWNLOAD.value or DATA_DIR.value is not None


def read_shapes(classes: tuple[str, ...]) -> tuple[Splits, dict[str, Any]]:
    """The shapes, and the settings by which a run recognises them again."""
    if DOWNLOAD.value:
        folder = download.download_modelnet(DATA_DIR.value or _DOWNLOAD_DIR, DOWNLOAD_URL.value, DOWNLOAD_SHA256.value)
        splits = modelnet.read(folder, classes)
    elif DATA_DIR.value is not None:
        splits = modelnet.read(DATA_DIR.value, classes)
    else:
        print(
            "No data was given, so this run uses built-in procedural shapes. Its figures say nothing about "
            "ModelNet40.\nFor the real shapes, add --download, or --data_dir=FOLDER if you have them."
        )
        splits = procedural.generate(classes)
    counts = {name: len(getattr(splits, name).points) for name in ("train", "validation", "test")}
    print("Shapes: " + ", ".join(f"{count} {name}" for name, count in counts.items()), flush=True)
    return splits, {"classes": list(classes), "data": splits.source, "shapes": counts}
