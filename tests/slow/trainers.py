"""Real trainers on the CPU, with a slow start, evaluation, checkpoints and several epochs.

`python trainers.py NAME FILE` notes in FILE when each step ends.
"""

import sys
import time

import torch

STEP_SECONDS, STEPS_AN_EPOCH, EPOCHS = 0.2, 50, 3
WARM_UP_SECONDS, EVALUATION_BATCHES, CHECKPOINT_SECONDS = 3, 25, 3
SAMPLES = [{"x": torch.randn(4)} for _ in range(STEPS_AN_EPOCH)]


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.warm = torch.nn.Linear(4, 1), False

    def forward(self, x):
        time.sleep(STEP_SECONDS if self.training else STEP_SECONDS / 2)
        if self.training:
            time.sleep(0 if self.warm else WARM_UP_SECONDS)
            self.warm = True
            with open(sys.argv[2], "a") as steps:
                print(time.monotonic(), file=steps)
        return {"loss": self.layer(x).square().mean()}


def hugging_face():
    import transformers

    class SlowCheckpoint(transformers.TrainerCallback):
        def on_save(self, *_, **__):
            time.sleep(CHECKPOINT_SECONDS)

    arguments = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        num_train_epochs=EPOCHS,
        logging_steps=10,
        eval_strategy="steps",
        eval_steps=40,
        save_steps=60,
        label_names=["x"],
        report_to=[],
        use_cpu=True,
    )
    transformers.Trainer(
        Network(),
        arguments,
        train_dataset=SAMPLES,
        eval_dataset=SAMPLES[:EVALUATION_BATCHES],
        callbacks=[SlowCheckpoint()],
    ).train()


def lightning():
    from lightning import LightningModule, Trainer
    from lightning.pytorch.callbacks import TQDMProgressBar

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.network = Network()

        def training_step(self, batch, _):
            loss = self.network(**batch)["loss"]
            self.log("train_loss", loss, prog_bar=True)
            return loss

        def validation_step(self, batch, _):
            self.log("val_loss", self.network(**batch)["loss"] + 100, prog_bar=True)

        def on_save_checkpoint(self, _):
            time.sleep(CHECKPOINT_SECONDS)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    loaders = map(torch.utils.data.DataLoader, (SAMPLES, SAMPLES[:EVALUATION_BATCHES]))
    Trainer(max_epochs=EPOCHS, accelerator="cpu", callbacks=[TQDMProgressBar()]).fit(
        Module(), *loaders
    )


if __name__ == "__main__":
    {"hugging_face": hugging_face, "lightning": lightning}[sys.argv[1]]()
