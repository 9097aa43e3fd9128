"""The trainer, model files and hyperparameter search."""
