"""The environments that come with kinlore. Importing this registers them with Gymnasium."""

import gymnasium

from kinlore.config.design import RNA_DESIGN

gymnasium.register(RNA_DESIGN, entry_point="kinlore.envs.bundled.rna.env:RNADesignEnv")
