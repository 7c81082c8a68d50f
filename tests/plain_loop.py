"""The loop of docs/models.md, which the model suite is held to."""

import torch
from torch.utils.data import Dataset, default_collate


def plain_loop(model, data, held, loss, epochs, lr=1e-3):
    """Train `model` itself, and return its loss on `held`."""
    is_dataset = isinstance(data, Dataset)
    torch.manual_seed(0)
    optimiser, order = torch.optim.Adam(model.parameters(), lr=lr), torch.Generator().manual_seed(0)
    for _ in range(epochs):
        for rows in torch.randperm(len(data if is_dataset else data[0]), generator=order).split(64):
            inputs, targets = (
                default_collate([data[row] for row in rows.tolist()])
                if is_dataset
                else (part[rows] for part in data)
            )
            optimiser.zero_grad()
            loss(model(inputs), targets).backward()
            optimiser.step()
    with torch.no_grad():
        return float(loss(model.eval()(held[0]), held[1]))
