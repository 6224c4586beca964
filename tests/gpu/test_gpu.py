"""Every recipe on a real GPU: `make gpu`."""

import warnings

import pytest
import torch
from support import assert_same_bits, column

import launcher
from launcher import processes, training
from launcher.lookup import installed
from launcher.step import Stepper
from launcher.trainer import Trainer

SHORT = {"train.device": "cuda", "train.precision": "fp32", "train.steps": 6, "log.every": 1, "log.curves": False}


@pytest.fixture(autouse=True)
def gpu(request):
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA GPU" if request.config.getoption("--gpu") else "these run with `make gpu`")


def train(name, **changes):
    return launcher.train(name, SHORT | {f"train.{key}": value for key, value in changes.items()}, config="tiny")


@pytest.mark.parametrize("name", installed())
@pytest.mark.parametrize("changes", [{}, {"tf32": True}, {"precision": "bf16"}, {"precision": "fp16"}], ids=str)
def test_the_first_loss_is_the_cpus(name, changes):
    expected, found = column(train(name, device="cpu", steps=1), "train/loss"), train(name, **changes)
    assert column(found, "train/skipped")[6] == 0
    if not column(found, "train/skipped")[1]:  # fp16 may skip steps while it finds its scale
        assert column(found, "train/loss")[1] == pytest.approx(expected[1], rel=0.1 if changes else 0.01)


@pytest.mark.parametrize("name", installed())
def test_a_deterministic_run_resumes_exactly_and_samples(name):
    whole, cut = train(name, deterministic=True), launcher.resume(train(name, deterministic=True, stop_at=3))
    assert_same_bits(whole, cut)
    trained = launcher.load(cut)
    assert (trained.device.type, trained.sample().exists()) == ("cuda", True)


def test_compiled_training_is_the_plain_one():
    plain, compiled = (column(train("meshgraphnet", compile=is_on), "train/loss") for is_on in (False, True))
    assert compiled == pytest.approx(plain, rel=0.01)


@pytest.mark.parametrize("name", ["meshgraphnet", "timeseries", "tsp"])
def test_a_step_waits_for_the_device_once(name):
    recipe = training.configure(name, ["tiny"], ["train.device=cuda", "eval.every=0"])
    trainer = Trainer(recipe, processes.start(recipe.config.train))
    take_step, batches = Stepper(trainer.state, trainer.accelerator, trainer.stopper), trainer.batches()
    take_step(batches[1])
    take_step(batches[2])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            take_step(batches[3])
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [f"{one.filename}:{one.lineno}" for one in caught if "called a synchronizing" in str(one.message)]
    assert len(waits) == 1, waits
