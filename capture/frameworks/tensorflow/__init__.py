"""TensorFlow 2, and Keras on it."""
