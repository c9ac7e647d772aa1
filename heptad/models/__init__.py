"""The learned models: features, training, scoring and the registry."""
