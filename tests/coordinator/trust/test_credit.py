from kinlore.config.resolve import check
from kinlore.units.kinds.learn import LearnTask


def credit(algorithm, epochs):
    given = {"env": "CartPole-v1", "learner.algorithm": algorithm, "learner.epochs": epochs}
    return LearnTask(agents=()).credit(check(given), 1000, 400_000)


def test_credit_counts_only_the_passes_that_are_made():
    assert (credit("ppo", 1), credit("ppo", 10), credit("a3c", 10)) == (2, 11, 2)
