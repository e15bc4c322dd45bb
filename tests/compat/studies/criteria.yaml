# The criteria that classes.yaml leaves out, on a linear model, and on two tasks.
name: criteria
tasks:
  - {name: plain, dataset: ./own.py:few_digits}
  - {name: noisy, dataset: {name: ./own.py:few_digits, label_noise: 0.1}, deterministic: true}
model: linear
optimizer: {lr: 0.001}
batch_size: 120
seeds: [7]
epochs: 1
resources: {cpu: 2}
methods:
  expected: {f: log1p}
  quantile: {beta: 0.7}
  orlicz: {radius: 0.1}
  variantile: {tau: 0.7}
  inner: {theta: 1, rho: huber}
  outer: {theta: 1, rho: logcosh}
  distortion: {g: ./own.py:root}
  inverted_cvar: {alpha: 0.5}
  trimmed: {alpha: 0.1}
  extremile: {r: 2}
  esrm: {aversion: 2}
