"""What the model-based agents share: samples, planning on them, and optimism."""
