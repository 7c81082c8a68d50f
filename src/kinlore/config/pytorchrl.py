"""Read the `conf.yaml` of a PyTorchRL run as a study."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from kinlore.base.errors import InputError, brief, nearest
from kinlore.config import numbers
from kinlore.config.atari import current_id
from kinlore.config.keys import KEYS, add_once, flatten

_RENAMED = {
    "num_env_steps": "env_steps",
    "num_env_processes": "learner.num_envs",
    "num_steps": "learner.rollout_steps",
    "ppo_epoch": "learner.epochs",
    "lr": "learner.lr",
    "gamma": "learner.gamma",
    "gae_lambda": "learner.gae_lambda",
    "clip_param": "learner.clip_range",
    "entropy_coef": "learner.entropy_coef",
    "value_loss_coef": "learner.value_coef",
    "max_grad_norm": "learner.max_grad_norm",
    "clip_rewards": "learner.clip_rewards",
    "shared_policy_value_network": "learner.network.shared",
    "gamma_intrinsic": "learner.novelty.gamma",
    "predictor_proportion": "learner.novelty.proportion",
}
_ATARI_RENAMED = {"frame_stack": "atari.frame_stack", "episodic_life": "atari.episodic_life"}
# What PyTorchRL does on Atari where the file is silent.
_ATARI_DEFAULTS = {
    "max_episode_steps": 4500,
    "atari.sticky_actions": 0.0,
    "atari.episodic_life": True,
    "learner.clip_rewards": False,
}
_NOVELTY_KEYS = {"gamma_intrinsic", "predictor_proportion", "ext_adv_coeff", "int_adv_coeff"}
_COMPUTED = (
    "start_env_steps",
    "target_env_steps",
    "num_mini_batch",
    "recurrent_net",
    *_NOVELTY_KEYS,
)
# No key names the algorithm: the script beside a file chooses it. But each has keys of its own.
_PPO_KEYS = {"clip_param", "ppo_epoch"}
_OTHER_ALGORITHMS = {
    "MPC": {"n_planner", "horizon", "mpc_type"},
    "DQN": {"initial_epsilon", "epsilon_decay"},
    "DDPG or TD3": {"noise"},
    "MPO": {"dual_constraint", "kl_mean_constraint"},
}
# The off-policy algorithms above have most of these too, beside their own.
_SAC_KEYS = {"alpha", "initial_alpha", "lr_alpha", "lr_q", "lr_pi", "target_update_interval"}
_SAC_KEYS |= {"polyak", "buffer_size", "update_every", "num_updates"}
_SAC_RENAMED = {
    key: _RENAMED[key] for key in ("num_env_steps", "num_env_processes", "lr", "gamma")
} | {
    "lr_q": "learner.lr",
    "max_grad_norm": "learner.max_grad_norm",
    "mini_batch_size": "learner.minibatch_size",
    "buffer_size": "learner.sac.buffer_steps",
}
_ALGORITHM_NAME = re.compile(r"(?<![A-Z])(SAC|DDPG|TD3|MPO|D?DQN|MPC|A2C)(?![A-Z])")
_OWN_KEYS = {key.partition(".")[0] for key in KEYS}
_MEMORY_WIDTH = 256
_SAC_CYCLE, _SAC_MINIBATCH = 50, 64  # PyTorchRL's defaults.
_SECRET = re.compile(r"""(?mi)^( *["']?wandb_key["']? *:)(?!.*[,}]).*""")


class Translation(NamedTuple):
    given: dict[str, Any]  # Dotted settings.
    notice: str  # The keys that have no effect here.
    earlier: dict[str, Any]  # What the file's studies were given up to workspace format 3.


def without_secret(text: str) -> str:
    """Blank the Weights & Biases key, so that not even an error can quote it."""
    return _SECRET.sub(r"\1", text)


def is_pytorchrl(document: Mapping[str, Any]) -> bool:
    return bool({"env_id", "num_env_processes"} & set(document)) and "env" not in document


def translate(document: Mapping[str, Any]) -> Translation:
    left = {str(key): value for key, value in document.items()}
    is_sac = _is_sac(left)
    if not isinstance(env := left.pop("env_id", ""), str):
        raise InputError(f"env_id must be a Gymnasium id, not {brief(env)}.")
    given: dict[str, Any] = {"env": current_id(env)} if env else {}
    atari = given.get("env", "").startswith("ALE/")
    if _NOVELTY_KEYS & {key for key, value in left.items() if value is not None}:
        given["learner.novelty.enabled"] = True
        given["learner.novelty.coef"] = _take(left, "int_adv_coeff", 1, least=0) / _take(
            left, "ext_adv_coeff", 2, least=1e-9
        )
    if left.get("target_env_steps") is not None:
        start = _take(left, "start_env_steps", 0, least=0)
        given["env_steps"] = _take(left, "target_env_steps", 0, least=start + 1) - start
    if is_sac:
        given |= _sac(left)
    renamed = _SAC_RENAMED if is_sac else _RENAMED
    for key, name in (renamed | (_ATARI_RENAMED if atari else {})).items():
        if name not in given and left.get(key) is not None:
            given[name] = left.pop(key)
    if all(
        left.get(k, document.get(k)) is not None
        for k in ("num_env_processes", "num_steps", "num_mini_batch")
    ):
        batch = math.prod(
            _take(dict(document), key, 1) for key in ("num_env_processes", "num_steps")
        )
        given["learner.minibatch_size"] = max(1, batch // _take(left, "num_mini_batch", 1))
    if (memory := left.pop("recurrent_net", None)) is not None:
        if str(memory).upper() not in ("GRU", "GRUNET"):
            raise InputError(f"recurrent_net can be GRU or null here, not {brief(memory)}.")
        given["learner.network.memory"] = _MEMORY_WIDTH
    given |= _atari(left) if atari else _wrappers(left)
    own = flatten({k: left.pop(k) for k in list(left) if k.partition(".")[0] in _OWN_KEYS})
    unsaid, converted = _conventions(document, given, left, atari)
    if "wrappers" in converted and "wrappers" in own:
        raise InputError("frame_skip and wrappers cannot both be given. Use a wrapper for it.")
    if is_sac:  # Its critics are not PyTorchRL's, and their loss expects scaled rewards.
        unsaid = {"learner.algorithm": "sac"}
    unsaid["learner.lr_schedule"] = "constant"
    add_once(given, own)
    earlier = (_ATARI_DEFAULTS if atari else {}) | given
    return Translation(earlier | unsaid | given | converted, _notice(left), earlier)


def _is_sac(document: Mapping[str, Any]) -> bool:
    """Raise InputError if it is neither for SAC nor for PPO."""
    keys = {key for key, value in document.items() if value is not None}
    # A run's name is only a hint, since a PPO run may be called ppo-against-sac.
    labels = ["algorithm", "algo", *([] if keys & _PPO_KEYS else ["agent_name", "log_dir"])]
    named = [(_ALGORITHM_NAME.search(str(document.get(key)).upper()), key) for key in labels]
    signs = [(match[1], key) for match, key in named if match]
    signs += [(name, min(keys & own)) for name, own in _OTHER_ALGORITHMS.items() if keys & own]
    if others := [sign for sign in signs if sign[0] != "SAC"]:
        raise InputError(
            f"By its {others[0][1]}, this PyTorchRL file is for {others[0][0]}. Only files for PPO "
            "and SAC are read. To train its environment with one of those, give the environment's "
            "id in place of the file."
        )
    for_sac = [key for _, key in signs] + sorted(keys & _SAC_KEYS)
    if for_sac and keys & _PPO_KEYS:
        raise InputError(
            f"By its {for_sac[0]}, this PyTorchRL file is for SAC, and by its "
            f"{min(keys & _PPO_KEYS)} for PPO. Remove the keys of one."
        )
    return bool(for_sac)


def _sac(left: dict[str, Any]) -> dict[str, Any]:
    """Convert what means otherwise there, where a step is one of every copy."""
    given, copies = {}, _take(dict(left), "num_env_processes", 1)
    if left.get("start_steps") is not None:
        given["learner.sac.random_steps"] = copies * _take(left, "start_steps", 0, least=0)
    if left.get("polyak") is not None:
        rate = 1 - _take(left, "polyak", 0, least=0)
        given["learner.sac.target_rate"] = round(
            rate / _take(left, "target_update_interval", 1), 12
        )
    if left.get("num_updates") is not None or left.get("update_every") is not None:
        updates = _take(left, "num_updates", _SAC_CYCLE) / _take(left, "update_every", _SAC_CYCLE)
        samples = given["learner.minibatch_size"] = _take(left, "mini_batch_size", _SAC_MINIBATCH)
        given["learner.epochs"] = max(1, round(updates * samples / copies))
    return given


def _conventions(
    document: Mapping[str, Any], given: Mapping[str, Any], left: dict[str, Any], atari: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what PyTorchRL does without being told, and the values that mean otherwise there."""
    unsaid: dict[str, Any] = {
        "learner.scale_rewards": False,
        "learner.novelty.normalise_apart": True,
    }
    converted: dict[str, Any] = {}
    if "learner.value_coef" in given:  # It weighs half the squared error, and ours all of it.
        converted["learner.value_coef"] = _take(dict(document), "value_loss_coef", 0, least=0) / 2
    if has_novelty := "learner.novelty.enabled" in given:
        scale = _take(dict(document), "ext_adv_coeff", 2, least=0)
        unsaid["learner.novelty.advantage_scale"] = scale
    if atari:  # It skips four frames whatever frame_skip says.
        unsaid |= {"atari.fire_on_reset": True, "atari.frame_stack": 1}
        unsaid["atari.episodic_life"] = not has_novelty
    elif (repeats := _take(left, "frame_skip", 0, least=0)) > 1:
        repeat = {"gymnasium.wrappers.RepeatAction": {"num_repeats": repeats}}
        converted["wrappers"] = [repeat, *given.get("wrappers", [])]
    return unsaid, converted


def _atari(left: dict[str, Any]) -> dict[str, Any]:
    sticky = left.pop("sticky_actions", None)
    if not isinstance(sticky, bool | None):
        raise InputError(f"sticky_actions must be true or false, not {brief(sticky)}.")
    return {"atari.sticky_actions": 0.25} if sticky else {}


def _wrappers(left: dict[str, Any]) -> dict[str, Any]:
    frames = _take(left, "frame_stack", 1, least=0)
    stack = {"gymnasium.wrappers.FrameStackObservation": {"stack_size": frames}}
    return {"wrappers": [stack]} if frames > 1 else {}


def _take(left: dict[str, Any], key: str, default: float, least: float = 1) -> Any:
    value = left.pop(key, None)
    if value is None:
        return default
    try:
        value = (numbers.real if key.endswith(("coef", "coeff", "polyak")) else numbers.count)(
            value
        )
    except ValueError as error:
        raise InputError(f"{key}: {error}.") from None
    if type(value) not in (int, float) or not least <= value < math.inf:
        raise InputError(f"{key} must be a number of at least {least:,}, not {brief(value)}.")
    return value


def _notice(left: Mapping[str, Any]) -> str:
    notice = "This is a PyTorchRL file."
    if left:
        notice += (
            f" These keys have no effect here: {', '.join(key[:80] for key in sorted(left)[:100])}."
        )
    for key in sorted(left)[:100]:
        meant = nearest(key, [*_RENAMED, *_SAC_RENAMED, *_COMPUTED], cutoff=0.88)
        notice += f" Is {key} meant to be {meant}?" if meant not in (None, key) else ""
    if left.get("restart_model"):
        notice += " To start from an agent that kinlore exported, use --from."
    return notice
