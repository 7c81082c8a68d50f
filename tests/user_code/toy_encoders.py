from torch import nn


class Flat(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        width = observation_space.shape[0]
        self.layers = nn.Sequential(nn.Linear(width, 7), nn.BatchNorm1d(7), nn.Dropout(0.1))

    def forward(self, observations):
        return self.layers(observations)


class Nested(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        assert observation_space["camera"].shape == (8, 8, 1)
        assert observation_space["rest"][0].nvec.tolist() == [[2, 3], [4, 5]]

    def forward(self, observations):
        return observations["camera"].flatten(1) + observations["rest"][0][:, 0, :1]


class NotFlat(Flat):
    def forward(self, observations):
        return observations[:, :, None]


class WrongInput(Flat):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.layers = nn.Linear(99, 4)
