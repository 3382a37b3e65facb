"""The networks that a bundle or a checkpoint can name."""
