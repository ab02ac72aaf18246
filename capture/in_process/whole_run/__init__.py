"""The whole run, as raw facts: how long the steps took, and sampled stacks. `analyze` judges them."""
