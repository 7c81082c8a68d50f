"""A supervised model gets what a plain loop gives, or a message. All in this process."""

import functools
import random
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from plain_loop import plain_loop
from torch import nn
from torch.nn import functional as fn
from torch.nn.utils import parametrizations, prune
from torch.utils.data import Dataset, IterableDataset, Subset

from kinlore import DataPipelineManager, InputError
from kinlore.base.tensors import pack, unpack
from kinlore.learn.supervised import models, scoring
from kinlore.learn.supervised.data import as_wide_as
from kinlore.learn.supervised.datasets import read_data
from kinlore.learn.supervised.loop import Fitting
from kinlore.learn.supervised.losses import loss_named

X = torch.randn(150, 4, generator=torch.Generator().manual_seed(0))
CLASSES, VALUES = X[:, :3].argmax(1), X.sum(1)
COLUMN, ONE_HOT = VALUES[:, None], fn.one_hot(CLASSES)
PIXELS = (X * 60 + 128).clamp(0, 255).byte()
STAMPS = 1.7e9 + X.double() * 10
IGNORED = CLASSES.masked_fill(torch.arange(150) < 70, -100)
EPOCHS, LR = 2, 0.05
CE, BCE, MSE = fn.cross_entropy, fn.binary_cross_entropy_with_logits, fn.mse_loss


def fit(model, data, loss="cross_entropy", held=None, batch_size=64, resume=False):
    """Return the metrics and the trained copy."""
    training, is_random = read_data(data, "train_data")
    pairs = [training, read_data(held, "held")[0]] if held else [training]
    seen = models.examine("m", model, loss_named(loss), pairs, batch_size, 0)
    pickled_models = seen.pickled + (models.pack_dataset(data)[0] if is_random else b"")
    fitting = Fitting(pickled_models, LR, batch_size, 0, "cpu")
    for epoch in range(EPOCHS):
        fitting.train_epoch(training, epoch, lambda: None)
        if resume and fitting.plan.can_resume:
            state, fitting = (
                pack(fitting.state(), {}),
                Fitting(pickled_models, LR, batch_size, 0, "cpu"),
            )
            fitting.load_state(unpack(state)[0])
    metrics = fitting.score(pairs[-1], lambda: None)
    return metrics, models.trained_copy(seen.model, fitting.weights())


class Net(nn.Module):
    def __init__(self, outputs=3, before=lambda x: x, after=lambda x: x):
        super().__init__()
        torch.manual_seed(1)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, outputs))
        self.before, self.after = before, after

    def forward(self, x):
        return self.after(self.layers(self.before(x)))


class Counts(Net):
    """It keeps state where `state_dict` does not look."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4), persistent=False)
        self.steps, self.last = 0, None

    def forward(self, x):
        if self.training:
            self.steps, self.mean, self.last = self.steps + 1, (self.mean + x.mean(0)) / 2, x[0]
        return super().forward(x - self.mean) * (1 + self.steps / 10)


class Keeps(Net):
    def forward(self, x):
        self.penalty = (outputs := super().forward(x)).square().mean()
        return outputs


class Auxiliary(Net):
    def forward(self, x):
        outputs = super().forward(x)
        return (outputs, outputs * 2) if self.training else outputs


class Annealed(nn.Module):
    steps = 0

    def forward(self, outputs, targets):
        self.steps += 1
        return CE(outputs * self.steps, targets)


def annealed():
    steps = []
    return lambda outputs, targets: steps.append(1) or CE(outputs * len(steps), targets)


def normed(freeze=lambda model: None):
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    freeze(model)
    return model


def hooked():
    model = Net()
    model.layers[0].weight.register_hook(lambda gradient: gradient * 0)
    return model


def same_as_plain(make, data, loss, plain_data=None, plain_loss=None):
    torch.manual_seed(2)
    metrics, trained = fit(make(), data, loss, resume=True)
    torch.manual_seed(2)
    model, plain_data = make(), plain_data or data
    expected = plain_loop(model, plain_data, plain_data, plain_loss or loss, EPOCHS, LR)
    assert metrics["loss"] == pytest.approx(expected, rel=1e-4)
    torch.testing.assert_close(trained(plain_data[0]), model(plain_data[0]), atol=1e-4, rtol=1e-4)
    return metrics.get("accuracy"), model(plain_data[0])


@pytest.mark.filterwarnings("ignore:.*(torch.jit|weight_norm)")
@pytest.mark.parametrize(
    "make",
    [
        lambda: parametrizations.weight_norm(nn.Linear(4, 3)),
        lambda: parametrizations.orthogonal(nn.Linear(4, 3)),
        lambda: prune.l1_unstructured(nn.Linear(4, 3), "weight", 0.5),
        lambda: torch.jit.script(nn.Linear(4, 3)),
        lambda: nn.Sequential(nn.Linear(4, 4), torch.jit.script(nn.Linear(4, 3))),
        lambda: nn.Sequential(
            nn.LazyLinear(8, bias=False), nn.LazyBatchNorm1d(), nn.Dropout(), nn.LazyLinear(3)
        ),
        lambda: normed(lambda model: model[1].eval()),
        lambda: normed(lambda model: model[1:3].eval()),
        lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 3)),
        Counts,
        hooked,
    ],
)
def test_models(make):
    data = X.clone(), CLASSES
    accuracy, outputs = same_as_plain(make, data, nn.CrossEntropyLoss())
    assert accuracy == (outputs.argmax(1) == CLASSES).double().mean()


def test_a_model_left_in_evaluation_mode_trains_but_for_its_frozen_parts():
    assert fit(normed().eval(), (X, CLASSES))[0] == fit(normed(), (X, CLASSES))[0]
    frozen = normed(lambda model: model[:2].requires_grad_(False)).eval()
    assert fit(frozen, (X, CLASSES))[1][1].num_batches_tracked == 0


def test_a_layer_that_is_made_in_the_first_call_is_trained():
    class Late(nn.Module):
        def forward(self, x):
            if not hasattr(self, "layer"):
                self.layer = nn.Linear(x.shape[1], 3)
            return self.layer(x)

    metrics, trained = fit(Late(), (X, CLASSES), batch_size=8)
    assert metrics["accuracy"] == (trained(X).argmax(1) == CLASSES).double().mean() > 0.8


@pytest.mark.parametrize(
    ("make", "given", "plain"),
    [
        (lambda: Net(before=lambda x: x - 1.7e9).double(), STAMPS, STAMPS),
        (lambda: Net(before=lambda x: (x - 1.7e9).float()), STAMPS.numpy(), STAMPS),
        (lambda: Net(before=lambda x: (x - 1_700_000_000) / 9), STAMPS.long(), STAMPS.long()),
        (Net, X.double().numpy(), X),
        (Net, X.half(), X.half().float()),
        (Net, X > 0, (X > 0).float()),
        (Net, PIXELS.numpy().astype(">u2"), PIXELS.float()),
        (lambda: Net(before=lambda x: x / 255 if x.dtype == torch.uint8 else x), PIXELS, PIXELS),
        (lambda: Net(before=lambda x: (x - 128) / 128), PIXELS, PIXELS.float()),
        (lambda: Net(before=lambda x: fn.one_hot(x, 4).float()), CLASSES.byte(), CLASSES),
        (lambda: nn.Embedding(3, 3), CLASSES.short(), CLASSES),
        (
            Net,
            pd.DataFrame(X[:, :2].numpy()).assign(
                a=X[:, 2].numpy() > 0, b=pd.array(CLASSES.tolist())
            ),
            torch.column_stack([X[:, :2], X[:, 2] > 0, CLASSES]),
        ),
    ],
)
def test_types_of_inputs(make, given, plain):
    same_as_plain(make, (given, CLASSES.int()), "cross_entropy", (plain, CLASSES), CE)


def test_pictures_keep_their_size():
    assert read_data((PIXELS, CLASSES), "data")[0][0].nbytes == PIXELS.nbytes


def test_fractions_in_the_validation_data_are_not_cut_to_the_type_of_whole_numbers():
    training = as_wide_as((PIXELS.numpy(), CLASSES.numpy()), (X.numpy(), CLASSES.numpy()))
    assert [array.dtype for array in training] == [np.float32, np.int64]


def squared(outputs, targets):
    return ((outputs - targets) ** 2).mean()


def focal(outputs, targets):
    chosen = outputs.log_softmax(1).gather(1, targets[:, None])
    return -((1 - chosen.exp()) ** 2 * chosen).mean()


def ranking(outputs, targets):
    gaps = (outputs - outputs.T) * (targets[:, None] - targets).sign()
    return fn.softplus(-gaps).mean()


@pytest.mark.parametrize(
    ("make", "targets", "loss", "plain_targets", "plain_loss"),
    [
        (lambda: Net(1), VALUES, squared, COLUMN, MSE),
        (lambda: Net(1), VALUES, nn.L1Loss(), COLUMN, None),
        (lambda: Net(1), VALUES.double(), lambda o, t: MSE(o, t).sqrt(), COLUMN, None),
        (lambda: Net(1), VALUES, nn.MSELoss(reduction="sum"), COLUMN, None),
        (lambda: Net(1, after=torch.squeeze), COLUMN, squared, VALUES, MSE),
        (lambda: Net(1, after=lambda o: o.double() + 1.7e9), STAMPS[:, :1], "mse", None, MSE),
        (Net, COLUMN, lambda o, t: ((t - o) * torch.tensor([1, 2, 3])).abs().mean(), None, None),
        (lambda: Net(after=lambda o: {"a": o}), X[:, :3], lambda o, t: MSE(o["a"], t), None, None),
    ],
)
def test_losses_on_values(make, targets, loss, plain_targets, plain_loss):
    plain = X, targets if plain_targets is None else plain_targets
    assert same_as_plain(make, (X, targets), loss, plain, plain_loss)[0] is None


@pytest.mark.parametrize("most_bytes", [scoring.MOST_JOINED_BYTES, 0])
@pytest.mark.parametrize(
    ("targets", "loss", "plain_targets", "plain_loss"),
    [
        (CLASSES, nn.CrossEntropyLoss(torch.tensor([1.0, 9, 3]), label_smoothing=0.1), None, None),
        (CLASSES, functools.partial(CE, weight=torch.tensor([0.0, 1, 1])), None, None),
        (CLASSES, nn.CrossEntropyLoss(reduction="sum"), None, None),
        (CLASSES, lambda o, t: fn.nll_loss(o.log_softmax(1), t), None, None),
        (CLASSES, focal, None, None),
        (CLASSES[:, None].float(), nn.CrossEntropyLoss(), CLASSES, None),
        (IGNORED, "cross_entropy", None, CE),
        (IGNORED.clamp(min=-1), nn.CrossEntropyLoss(ignore_index=-1), None, None),
        (ONE_HOT, "cross_entropy", ONE_HOT.float(), CE),
    ],
)
def test_losses_on_classes(targets, loss, plain_targets, plain_loss, most_bytes, monkeypatch):
    monkeypatch.setattr(scoring, "MOST_JOINED_BYTES", most_bytes)
    order = CLASSES.argsort()
    plain = X[order], (targets if plain_targets is None else plain_targets)[order]
    accuracy, outputs = same_as_plain(Net, (X[order], targets[order]), loss, plain, plain_loss)
    counts = plain[1].reshape(150, -1)[:, 0] >= 0
    assert accuracy == (outputs.argmax(1) == CLASSES[order])[counts].double().mean()


@pytest.mark.parametrize(
    ("width", "loss"),
    [
        (1, "binary_cross_entropy"),
        (3, nn.BCEWithLogitsLoss()),
        (1, lambda o, t: fn.binary_cross_entropy(o.sigmoid(), t)),
    ],
)
def test_binary_and_multiple_labels_have_an_accuracy(width, loss):
    labels = X[:, :width] > 0
    accuracy, outputs = same_as_plain(
        lambda: Net(width), (X, labels.squeeze()), loss, (X, labels.float()), BCE
    )
    assert accuracy == ((outputs > 0) == labels).double().mean()
    assert "accuracy" not in fit(Net(width), (X, X[:, :width].sigmoid()), loss)[0]


@pytest.mark.parametrize("make_loss", [Annealed, annealed])
def test_a_loss_with_state_starts_afresh_and_survives_a_checkpoint(make_loss):
    plain_loop(model := Net(), (X, CLASSES), (X, CLASSES), make_loss(), EPOCHS, LR)
    trained = fit(Net(), (X, CLASSES), make_loss(), resume=True)[1]
    torch.testing.assert_close(trained(X), model(X))


def test_a_loss_that_reads_the_model_reads_the_one_that_is_trained():
    model = Keeps()

    def loss(outputs, targets):
        return CE(outputs, targets) + model.penalty + model.layers[0].weight.abs().sum()

    metrics = fit(model, (X, CLASSES), loss)[0]
    assert not hasattr(model, "penalty")
    expected = plain_loop(model, (X, CLASSES), (X, CLASSES), loss, EPOCHS, LR)
    assert metrics["loss"] == pytest.approx(expected)


def test_a_loss_over_pairs_of_rows_is_allowed_and_is_scored_by_the_batch():
    metrics, trained = fit(Net(1), (X[:128], VALUES[:128]), ranking)
    each = [ranking(trained(X[rows]), VALUES[rows]).item() for rows in torch.arange(128).split(64)]
    assert metrics == {"loss": pytest.approx(np.mean(each))}


@pytest.mark.parametrize("loss", ["cross_entropy", lambda o, t: CE(o[0], t) + CE(o[1], t)])
def test_an_extra_output_in_training(loss):
    metrics, trained = fit(Auxiliary(), (X, CLASSES), loss)
    assert metrics["loss"] == pytest.approx(CE(trained(X), CLASSES).item())
    assert metrics["accuracy"] > 0.6


def test_rows_are_not_taken_for_the_outputs_of_training():
    with pytest.raises(InputError, match=r"several outputs in training and one after eval\(\)"):
        fit(Auxiliary(1), (X, COLUMN), lambda o, t: squared(o[0], t) + squared(o[1], t))


@pytest.mark.parametrize("make", [normed, lambda: Net(after=torch.squeeze)])
def test_a_last_batch_of_one_row(make):
    metrics, trained = fit(make(), (X[:65], CLASSES[:65]))
    assert metrics["loss"] == pytest.approx(CE(trained(X[:65]), CLASSES[:65]).item())


def test_a_batch_in_which_no_target_counts_does_no_harm():
    loss = nn.CrossEntropyLoss(torch.tensor([0.0, 1, 1]))
    metrics, trained = fit(Net(), (X[:20], CLASSES[:20]), loss, batch_size=1)
    assert metrics["loss"] == pytest.approx(loss(trained(X[:20]), CLASSES[:20]).item())


@pytest.mark.parametrize(
    ("model", "data", "loss", "message"),
    [
        (Net(1), (X, COLUMN), "cross_entropy", "softmax over one output"),
        (Net(1), (X, CLASSES * 0), lambda o, t: CE(o, t), "softmax over one output"),
        (
            Net(1, after=nn.Softmax(1)),
            (X, COLUMN),
            lambda o, t: squared(o.softmax(-1), t),
            "softmax over",
        ),
        (Net(1, after=torch.squeeze), (X, VALUES), nn.CrossEntropyLoss(), "neither classes nor"),
        (Net(2), (X, X[:, :2]), "cross_entropy", "neither classes nor probabilities"),
        (Net(4), (X, X > 0), nn.CrossEntropyLoss(), "several labels a row"),
        (Net(), (X, VALUES), "cross_entropy", "not whole numbers"),
        (Net(), (X, torch.arange(150) // 49), nn.CrossEntropyLoss(), "from 0 to 3, and it has"),
        (Net(), (X, CLASSES), nn.NLLLoss(), "takes log-probabilities"),
        (Net(1), (X, VALUES.sign()), "binary_cross_entropy", "from -1 to 1, and it needs 0 to 1"),
        (Net(), (X, COLUMN), lambda o, t: MSE(o, t), r"broadcast \(64, 3\) against \(64, 1\)"),
        (Net(), (X, X[:, :3]), lambda o, t: squared(o[:, :1], t[:, 0]), "would broadcast"),
        (Net(), (X, CLASSES), lambda o, t: (o.argmax(1) != t).float().mean(), "no gradient"),
        (Net(), (X, CLASSES), nn.CrossEntropyLoss(reduction="none"), "must be one number"),
        (Net(), (STAMPS, CLASSES), "cross_entropy", "takes float32.*column 0 runs from 16999"),
        (Net(), (X.double() * 1e60, CLASSES), "cross_entropy", "takes float32"),
        (Net(), (pd.DataFrame({"a": [1], "town": ["x"]}), [0]), "mse", r"\['town'\] are not"),
        (Net(), (pd.DataFrame({"a": [1, None]}), [0, 1]), "mse", r"missing values.*\['a'\]"),
        (normed(), (X[:1], CLASSES[:1]), "cross_entropy", "BatchNorm.*one row"),
    ],
)
def test_what_would_mean_nothing_is_refused(model, data, loss, message):
    with pytest.raises(InputError, match=message):
        fit(model, data, loss)


class Noisy(Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 150

    def __getitem__(self, row):
        return X[row] + self.noise(), int(CLASSES[row])


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Growing(IterableDataset):
    def __iter__(self):
        rows = torch.randint(150, (random.randint(100, 150),))
        return zip(X[rows], CLASSES[rows], strict=True)


def test_a_random_dataset_is_read_anew_in_each_epoch():
    dataset, held = Noisy(lambda: torch.randn(4)), (X, CLASSES)
    expected = plain_loop(Net(), dataset, held, CE, EPOCHS, LR)
    assert fit(Net(), dataset, held=held, resume=True)[0]["loss"] == pytest.approx(expected)


@pytest.mark.parametrize("dataset", [Noisy(lambda: np.random.rand()), Growing()])
def test_other_random_streams_are_seeded_too(dataset):
    before = np.random.get_state()[1].tolist(), random.getstate()
    assert read_data(dataset, "data")[1]
    assert (np.random.get_state()[1].tolist(), random.getstate()) == before
    assert fit(Net(), dataset)[0] == fit(Net(), dataset, resume=True)[0]


def test_a_dataset_is_sent_without_the_file_that_it_opened_on_first_use():
    class Opens(Noisy):
        def __getitem__(self, row):
            self.handle = threading.Lock()
            return super().__getitem__(row)

    assert DataPipelineManager(Subset(Opens(random.random), [0, 1]))._dataset


def test_which_datasets_are_random():
    items = list(zip(X, CLASSES, strict=True))
    fixed = [Noisy(lambda: 0), Stream(items), Stream(iter(items))]
    assert [read_data(dataset, "data")[1] for dataset in fixed] == [False] * 3
    own = Noisy(np.random.default_rng(0).random)
    assert read_data(own, "data")[1]
    own.lock = threading.Lock()
    with pytest.raises(InputError, match=r"other items each time.*lock"):
        models.pack_dataset(own)
