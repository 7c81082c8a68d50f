"""From rollouts and demonstrations to new weights."""
