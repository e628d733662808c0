"""Works with finished models: their metadata, evaluation, promotion gate and retuning."""
