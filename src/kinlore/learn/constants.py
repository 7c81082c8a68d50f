"""Numbers on which PyTorch's path and the fused one must agree."""

import math

MEAN_DECAY, SQUARE_DECAY, ADAM_EPSILON = 0.9, 0.999, 1e-5

HIDDEN_GAIN, POLICY_GAIN = math.sqrt(2), 0.01
VALUE_GAINS = {True: 1.0, False: 0.01}  # By whether rewards are scaled.

MASKED_LOGIT = -1e9  # Finite, so that a masked choice adds 0 and not NaN to the entropy.
# Teaches the policy the mask too, so that an agent still plays sensibly when given none.
MASKED_COEF = 0.05

# A MiniGrid square is a kind of object, a colour and a state.
KINDS, COLOURS, STATES = 11, 6, 4
LOOKS = KINDS * COLOURS * STATES
SQUARE_WIDTH = 8

CLIP = 10.0  # Of a normalised value.
EPSILONS = {False: 1e-8, True: 1e-150}  # Added to a variance, by whether it is free of scale.
UNSEEN_VARIANCE = 1e150  # Until there are statistics, every value is as good as 0.
RESOLUTION = 1e-14  # Of a value's size. Any smaller spread is float64's rounding.
