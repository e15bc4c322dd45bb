"""Models, the training step with its fast paths, and evaluation. It needs no Ray, MLflow or pydantic."""
