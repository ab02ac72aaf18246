"""PyTorch, from 1.9 on."""
