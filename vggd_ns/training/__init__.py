"""The loss, the schedule, one optimiser step, and the methods' recipes."""
