"""A Lightning fit whose validation (`score_slowly`) and checkpoints (`pack_slowly`) take much of its time."""

import sys
import time

import lightning
import torch
from torch.utils.data import DataLoader


def score_slowly():
    time.sleep(0.1)


def pack_slowly():
    time.sleep(0.7)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def augment(self):
        time.sleep(0.02)

    def training_step(self, batch):
        self.augment()
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        score_slowly()

    def on_save_checkpoint(self, checkpoint):
        pack_slowly()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


lightning.seed_everything(0, verbose=False)
model = Model()
trainer = lightning.Trainer(
    max_epochs=3,
    accelerator="cpu",
    default_root_dir=sys.argv[1],
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
    num_sanity_val_steps=0,
)
trainer.fit(model, DataLoader(torch.randn(100, 8)), DataLoader(torch.randn(10, 8)))
print(trainer.global_step, f"{model.layer.weight.sum().item():.6f}")
