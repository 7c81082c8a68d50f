"""An environment and a wrapper that take what a researcher would not publish."""

import gymnasium
import toy_envs


class Licensed(toy_envs.Corridor):
    def __init__(self, api_key="", data=None, level="easy", label=None, **others):
        super().__init__(**others)
        self.api_key, self.data, self.label, self.is_hard = api_key, data, label, level == "hard"

    def render(self):
        raise ConnectionError(f"{self.api_key} may not draw {self.data}")


class Logged(gymnasium.Wrapper):
    def __init__(self, env, database):
        super().__init__(env)
        self.database = database


gymnasium.register("Licensed-v0", Licensed, max_episode_steps=30)
