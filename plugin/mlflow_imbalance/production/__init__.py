"""What happens to a finished model: its record, its examination, the gate and retuning."""
