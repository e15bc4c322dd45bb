# Regression with each of its losses, a held-out test split, and epochs that are not evaluated.
name: quantities
dataset: {name: ./own.py:diabetes, regression: true}
model: {name: mlp, hidden: [8]}
optimizer: {lr: 0.01}
batch_size: 64
seeds: [7, 8]
epochs: 4
evaluate_every: 2
methods:
  mean: {}
  absolute: {criterion: mean, loss: absolute_error}
  huber: {criterion: mean, loss: huber}
  cvar: {beta: 0.5}
