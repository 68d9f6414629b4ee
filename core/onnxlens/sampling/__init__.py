"""From what `--inputs` names to the samples that a model is run on."""
