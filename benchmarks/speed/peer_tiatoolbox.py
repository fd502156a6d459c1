"""Our jobs in TIAToolbox at its best. It runs in the peer's own environment.

    python peer_tiatoolbox.py TABLE|SLIDE MODEL_FOLDER fp32|bf16

Its best: a channels-last timm model, batch 8, no loader workers, and autocast where bf16 is native.
A table's head is one untuned logistic regression. A slide is read at 1 µm/px, 224 px every 160, with no
tissue mask to compute. Prints the test AUC or the number of patches, and the seconds spent on imports.
"""

# ruff: noqa: E402
import time

began = time.perf_counter()

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import zarr
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tiatoolbox.models.engine.deep_feature_extractor import DeepFeatureExtractor
from tiatoolbox.models.models_abc import ModelABC

import_seconds = time.perf_counter() - began
data, weights, precision = Path(sys.argv[1]), sys.argv[2], sys.argv[3]


class Network(ModelABC):
    def __init__(self):
        super().__init__()
        network = timm.create_model(f"local-dir:{weights}", pretrained=True, num_classes=0)
        self.network = network.eval().to(memory_format=torch.channels_last)
        self.mean, self.std = (
            255 * torch.tensor(network.pretrained_cfg[name]).view(1, 3, 1, 1) for name in ("mean", "std")
        )

    def forward(self, images):
        return self.network((images.permute(0, 3, 1, 2).float() - self.mean) / self.std)

    @staticmethod
    def infer_batch(model, batch_data, device):
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            features = model(batch_data).float().numpy()
        return features if data.suffix == ".csv" else [features]  # as each of its two modes expects


def load(path):
    image = Image.open(data.parent / path).convert("RGB")
    return np.asarray(image.resize((224, 224), Image.Resampling.BICUBIC))


def probe():
    table = pd.read_csv(data)
    output = extractor.run(
        np.stack([load(path) for path in table["path"]]),
        patch_mode=True,
        patch_input_shape=(224, 224),
        input_resolutions=[{"units": "baseline", "resolution": 1.0}],
        return_probabilities=True,
    )
    features = np.asarray(output["features"])
    train, test = (table["split"] == "train").to_numpy(), (table["split"] == "test").to_numpy()
    head = make_pipeline(StandardScaler(), LogisticRegression()).fit(features[train], table["label"][train])
    return {"auc": roc_auc_score(table["label"][test], head.predict_proba(features[test])[:, 1])}


def embed():
    (saved,) = extractor.run(
        [data],
        patch_mode=False,
        patch_input_shape=(224, 224),
        stride_shape=(160, 160),
        input_resolutions=[{"units": "mpp", "resolution": 1.0}],
        auto_get_mask=False,
        save_dir="peer-features",
        overwrite=True,
        output_type="zarr",
    ).values()
    return {"patches": zarr.open(saved)["coordinates"].shape[0]}


extractor = DeepFeatureExtractor(Network(), batch_size=8, num_workers=0, verbose=False)
print(json.dumps((probe() if data.suffix == ".csv" else embed()) | {"import_seconds": import_seconds}))
