# The demo with equal budgets: every method, ERM too, gets 12 settings and its own best step size. No download.
name: fair-demo
dataset: digits
model: {name: mlp, hidden: [128]}
seeds: 3
epochs: 20
batch_size: 200
optimizer: {name: sgd, momentum: 0.9}
threshold: learned  # as in the paper. The default is exact
methods:
  mean: {}
  cvar: {beta: {uniform: [0, 0.9]}}
  dro: {radius: {loguniform: [0.01, 10]}}
  softad: {theta: {loguniform: [0.01, 1]}}
  tilted: {gamma: {uniform: [0, 2]}}
search:
  space: {optimizer.lr: {loguniform: [0.01, 1]}}
  draws: 8
  adaptive: 4
  round: 2
  confirm: 5
