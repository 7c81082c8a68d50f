"""Train four models on scikit-learn's digits, and say how each did. Needs scikit-learn."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import kinlore


class Convolutional(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.look = nn.Conv2d(1, channels, 3)
        self.decide = nn.Sequential(
            nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(36 * channels, 10)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.decide(self.look(pixels.view(-1, 1, 8, 8)))


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))


pixels, digits = load_digits(return_X_y=True)
train_x, held_x, train_y, held_y = train_test_split(pixels / 16, digits, random_state=0)

torch.manual_seed(0)
models = {
    "linear": nn.Linear(64, 10),
    "small": mlp(32),
    "wide": mlp(256),
    "conv": Convolutional(16),
}
manager = kinlore.DataPipelineManager((train_x, train_y), (held_x, held_y), workspace="runs")
for name, model in models.items():
    manager.add_model(name, model, loss="cross_entropy", epochs=20, lr=5e-3)
report = manager.run(workers=2)

print(report)
best = min(report.values(), key=lambda result: result.loss)
print(f"The best is {best.name}: {best.accuracy:.1%} of the held-out digits.")
