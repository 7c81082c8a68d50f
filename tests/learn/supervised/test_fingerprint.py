"""A stored result is returned only while all that decides it is unchanged."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import dictionaries, sampled_from

from kinlore.base.files import content_hash
from kinlore.base.tensors import pack
from kinlore.learn.supervised.data import rounded_hash
from kinlore.learn.supervised.models import examine

NET = """
import enum, functools, pathlib, numpy, torch, options
from torch import nn
torch.manual_seed(0)
SCALE, TABLE = 2, torch.tensor([1.0])
class Mode(enum.Enum):
    A, B = 1, 2
class Options:
    def __init__(self, shift):
        self.shift = shift
def bend(x):
    return x.relu()
class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)
        self.squash, self.noise = torch.tanh, torch.randn(1)
        self.options, self.drop = Options(shift=1), nn.Dropout()
        self.register_buffer("mean", torch.full((1,), 5.0), persistent=False)
        self.kept = {"a", "b"}, Mode.A, numpy.float32(6), numpy.arange(7), pathlib.Path("p")
        self.register_forward_hook(lambda _, __, out: out + 8)
    def forward(self, x):
        return SCALE * TABLE * options.GAIN * bend(self.squash(super().forward(x)))
def power(n):
    return lambda a, b: (a - b).abs().pow(n).mean()
class Base(nn.Module):
    def forward(self, a, b):
        return (self.inner(a - b) * self.factor).abs().mean()
class Scaled(Base):
    def __init__(self, factor=1.0, inner=None):
        super().__init__()
        self.factor, self.inner = torch.tensor(factor), inner or nn.Identity()
def taught(teacher):
    return lambda a, b: teacher(a - b).abs().mean()
options.GAIN = 9
"""
EDITS = [
    *[("SCALE, TABLE = 2", "SCALE, TABLE = 3"), ("x.relu", "x.sin"), ("shift=1", "shift=0")],
    *[("torch.tanh", "torch.sigmoid"), ("[1.0]", "[2.0]"), ("randn(1)", "randn(1) + 1")],
    *[("5.0", "5.5"), ('"b"', '"c"'), ("Mode.A", "Mode.B"), ("(6)", "(5)"), ("(7)", "(6)")],
    *[('"p"', '"q"'), ("+ 8", "+ 7"), ("= 9", "= 8"), ("Dropout()", "Dropout().eval()")],
    *[("seed(0)", "seed(1)"), ("factor).abs", "factor).square")],
]
LOSSES = [
    *["Scaled()", "Scaled(2.0)", "Scaled(inner=nn.ELU(1))", "Scaled(inner=nn.ELU(2))"],
    *["nn.MSELoss()", "nn.L1Loss()", "nn.HuberLoss(delta=1)", "nn.HuberLoss(delta=2)"],
    *["nn.functional.mse_loss", "nn.functional.l1_loss"],
]
for each in (
    "nn.BCEWithLogitsLoss(torch.tensor([{}.]))",
    "power({})",
    "power(torch.tensor({}))",
    "Scaled({}.5).forward",
    "taught(nn.PReLU(init={}))",
    "functools.partial(nn.functional.huber_loss, delta={})",
    "functools.partial(nn.functional.binary_cross_entropy_with_logits, weight=torch.tensor({}.))",
):
    LOSSES += [each.format(1), each.format(2)]


def test_any_change_to_a_model_or_its_loss_is_noticed_and_nothing_else(tmp_path, monkeypatch):
    def identity(code, loss):
        exec(code, names := {"__name__": "notebook"})
        pair = np.ones((2, 4), np.float32), np.ones((2, 1), np.float32)
        seen = examine("m", names["Net"](), eval(loss, names), [pair], 2, 0)
        return seen.structure, seen.first_weights

    (tmp_path / "options.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    variants = [(NET, loss) for loss in LOSSES] + [(NET.replace(*e), LOSSES[0]) for e in EDITS]
    found = [identity(*variant) for variant in variants]
    assert len(set(found)) == len(variants)
    assert found == [identity(f"# A comment.\n{code}", loss) for code, loss in variants]


@settings(max_examples=30)
@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
@given(
    dictionaries(
        sampled_from(["inputs", "targets", "held_inputs", "held_targets"]),
        arrays(sampled_from(["f2", "f4", "f8", "u1", "i4", "i8", "?"]), array_shapes()),
        min_size=1,
    )
)
def test_the_name_of_a_study_does_not_depend_on_the_types_of_its_data(data):
    rounded = {name: a.astype("f4" if a.dtype.kind == "f" else "i8") for name, a in data.items()}
    assert rounded_hash(data) == content_hash(pack(rounded, {}))
