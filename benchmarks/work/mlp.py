"""A step of a tiny MLP with fused AdamW, timed inside each contender's own loop, with its usual logging."""

import tempfile
import time
from itertools import chain, islice, repeat

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from turns import serve

STEPS, UNTIMED, BATCH = 2100, 100, 32
INPUTS = torch.randn(4096, 16, generator=torch.Generator().manual_seed(0))
DATA = TensorDataset(INPUTS, INPUTS.sin().sum(1, keepdim=True))
moments = []


def network():
    return nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))


def errors(model, batch):
    moments.append(time.perf_counter())
    return (model(batch[0]) - batch[1]) ** 2


def adam(model):
    return torch.optim.AdamW(model.parameters(), weight_decay=0, fused=True)


def per_step(train):
    def turn():
        moments.clear()
        train()
        return (moments[STEPS - 1] - moments[UNTIMED - 1]) / (STEPS - UNTIMED)

    return turn


def loop(model, optimizer, batches, backward=torch.Tensor.backward):
    for batch in islice(batches, STEPS):
        backward(errors(model, batch).mean())
        optimizer.step()
        optimizer.zero_grad()


def epochs(loader):
    return chain.from_iterable(repeat(loader))


def ours(_):
    import launcher

    class Tiny(launcher.Recipe):
        def build_model(self):
            return network()

        def training_set(self):
            return DATA

        def loss(self, model, batch, draws):
            return launcher.Mean.of(errors(model, batch))

    settings = {"train.steps": STEPS, "train.batch_size": BATCH, "train.device": "cpu", "ema.enabled": False}
    return per_step(lambda: launcher.train(Tiny, settings, run_dir=tempfile.mkdtemp(dir=".")))


def bare_loop(_):
    return per_step(lambda: loop(model := network(), adam(model), epochs(DataLoader(DATA, BATCH, shuffle=True))))


def bare_loop_without_a_loader(_):
    batches = (DATA[rows] for _ in repeat(None) for rows in torch.randperm(len(DATA)).split(BATCH))
    return per_step(lambda: loop(model := network(), adam(model), batches))


def accelerate(_):
    from accelerate import Accelerator

    def train():
        accelerator, model = Accelerator(cpu=True), network()
        model, optimizer, loader = accelerator.prepare(model, adam(model), DataLoader(DATA, BATCH, shuffle=True))
        loop(model, optimizer, epochs(loader), accelerator.backward)

    return per_step(train)


def lightning(_):
    """At its fastest: no logger, progress bar or checkpoints."""
    import logging
    import warnings

    from lightning import LightningModule, Trainer

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")

    class Tiny(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network()

        def training_step(self, batch):
            return errors(self.model, batch).mean()

        def configure_optimizers(self):
            return adam(self)

    settings = {"max_steps": STEPS, "accelerator": "cpu", "barebones": True}
    return per_step(lambda: Trainer(**settings).fit(Tiny(), DataLoader(DATA, BATCH, shuffle=True)))


if __name__ == "__main__":
    serve(globals())
