import pytest
from support import recipe_for


@pytest.mark.parametrize(("steps", "expected"), [(4096, 2), (40_000, 5), (1_000_000, 20)])
def test_a_lone_agent_is_ranked_seldom(steps, expected):
    given = {"plain_ppo": True, "env_steps": steps, "learner.epochs": 20}
    assert recipe_for("CartPole-v1", given).settings.population.generations == expected
