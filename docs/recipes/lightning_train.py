"""A small model for lightning.sh. Nothing in it is about preemption, except that each job has its own folder."""

import os
import time

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def on_train_start(self):
        print(f"starting from step {self.global_step}", flush=True)

    def training_step(self, batch):
        time.sleep(0.2)
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


folder = f"run-{os.environ['SLURM_JOB_ID']}"
trainer = lightning.Trainer(
    max_steps=int(os.environ.get("STEPS", 1000)), default_root_dir=folder, enable_progress_bar=False
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(5, 4)))
print(f"finished step {trainer.global_step}")
