"""Fine-tuning as Lightning's and torchvision's tutorials write it. Prints images a second.

Usage: plain_lightning.py TABLE EPOCHS [cuda]

On a GPU it gets loader workers, pinned memory, channels-last weights and bf16.
"""

import os
import sys
import time

import lightning
import pandas as pd
import timm
import torch
from PIL import Image
from torchvision.transforms import v2


class Patches(torch.utils.data.Dataset):
    def __init__(self, table):
        self.paths, self.labels = table["path"].tolist(), pd.factorize(table["label"])[0]
        self.transform = v2.Compose(
            [
                v2.ToImage(),
                v2.Resize((224, 224), v2.InterpolationMode.BICUBIC),
                v2.RandomHorizontalFlip(),
                v2.RandomVerticalFlip(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), self.labels[index]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = timm.create_model("resnet18.a1_in1k", pretrained="cuda" not in sys.argv, num_classes=2)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


if __name__ == "__main__":
    table, epochs, model = pd.read_csv(sys.argv[1]), int(sys.argv[2]), Model()
    patches = Patches(table[table["split"] == "train"])
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    device, loading = {"accelerator": "cpu"}, {}
    if sys.argv[3:] == ["cuda"]:
        device = {"accelerator": "cuda", "devices": 1, "precision": "bf16-mixed"}
        loading = {"num_workers": os.cpu_count() - 1, "pin_memory": True, "persistent_workers": True}
        model.to(memory_format=torch.channels_last)
    trainer = lightning.Trainer(max_epochs=epochs, **device, **dict.fromkeys(quiet, False))
    began = time.perf_counter()
    trainer.fit(model, torch.utils.data.DataLoader(patches, batch_size=32, shuffle=True, **loading))
    print(len(patches) * epochs / (time.perf_counter() - began))
