import re
from pathlib import Path

import pytest
from support import TOY

from launcher import check
from launcher.lookup import installed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_checks")]

NAMES = [trial.name for trial in check.TRIALS]
REPEATABLE, RESUME, ACCUMULATION, PROCESSES, EVALUATION = NAMES


def verdicts(out):
    return {name: result for result, name in re.findall(r"^(passed|FAILED|known limit|not judged) +(.*)", out, re.M)}


def only(monkeypatch, *names):
    """Each trial costs a process or two, so a test runs those that it is about."""
    monkeypatch.setattr(check, "TRIALS", [trial for trial in check.TRIALS if trial.name in names])


@pytest.mark.parametrize("recipe", [TOY, *installed()])
def test_sound_recipes_pass(cli, recipe):
    assert verdicts(cli("check", "--recipe", recipe).out) == dict.fromkeys(NAMES, "passed")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("sound", "broken", "failing", "told"),
    [
        (
            "draw.rng.standard",
            "__import__('numpy').random.default_rng().standard",
            REPEATABLE,
            "step 1, the gradient of",
        ),
        ("self.state = state", "self.state = state | {'rounds': torch.zeros(())}", RESUME, "step 6, the gradient of"),
        ("Loss.of(errors,", "Loss(errors.mean(), 1,", ACCUMULATION, "step 1, the gradient of"),
        ('means["loss"]', 'means["loss"] + int(os.environ.get("RANK", 0))', PROCESSES, "step 2, the gradient of"),
        ("return super().evaluate", "model.head.bias.add_(0.1)\n        return super().evaluate", EVALUATION, "step 1"),
    ],
    ids=NAMES,
)
def test_a_broken_recipe_is_told_where_and_why(cli, monkeypatch, sound, broken, failing, told):
    source = Path(TOY).read_text()
    assert source.count(sound) == 1
    Path("broken.py").write_text(source.replace(sound, broken))
    only(monkeypatch, failing)
    out = cli("check", "--recipe", "broken.py", status=1).out
    assert verdicts(out) == {failing: "FAILED"}
    assert told in out
    assert "Likely cause" in out


def test_dropout_and_batch_normalisation_are_a_known_limit(cli, monkeypatch):
    only(monkeypatch, ACCUMULATION)
    out = cli("check", "--recipe", TOY, "model.dropout=0.2", "model.batch_norm=true").out
    assert verdicts(out) == {ACCUMULATION: "known limit"}
    assert "dropout and batch normalisation" in out
