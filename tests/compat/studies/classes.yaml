# Every kind of criterion, optimizer, data condition and metric, on small models.
name: classes
dataset: ./own.py:few_digits
model: {name: mlp, hidden: [12]}
optimizer: {lr: 0.02}
batch_size: 64
seeds: [7]
epochs: 2
gradient_norm: true
risks:
  tail: {criterion: cvar, beta: 0.9}
metrics: [balanced_acc, worst_class_acc, calibration_error]
methods:
  mean: {}
  cvar: {beta: 0.5, threshold: [learned, exact, frozen]}
  dro: {radius: 0.5, order: [2, 3]}
  tilted: {gamma: 0.5}
  flooding: {theta: 2}
  softad: {theta: 1}
  oce: {rho: quadratic}
  evar: {beta: 0.2}
  expectile: {tau: 0.7}
  mean_variance: {c: 0.1}
  human_aligned: {a: 0.3, b: 0.4}
  cpt: {}
  own_criterion: {criterion: ./own.py:Smoothed}
  own_loss: {criterion: mean, loss: ./own.py:smoothed}
  own_model: {criterion: mean, model: ./own.py:network}
  linear: {criterion: mean, model: linear, normalize: true}
  deep: {criterion: mean, model.hidden: [[12, 8]]}
  bf16: {criterion: mean, precision: bf16}
  nesterov: {criterion: mean, optimizer.nesterov: true, optimizer.weight_decay: 0.01}
  noisy_steps: {criterion: mean, optimizer.noise: 1}
  adam: {criterion: cvar, beta: 0.5, optimizer: adam, optimizer.schedule: cosine, optimizer.warmup: 1}
  adamw: {criterion: mean, optimizer: adamw, optimizer.schedule: linear}
  sam: {criterion: mean, optimizer: sam, optimizer.lr: 0.02, optimizer.schedule: step, optimizer.milestones: [[1]]}
  subset: {criterion: mean, dataset.subset: 200}
  imbalance: {criterion: mean, dataset.imbalance: 4, dataset.imbalance_profile: [long_tailed, step]}
  label_noise: {criterion: mean, dataset.label_noise: 0.2, dataset.clean_validation: [false, true]}
  diverges: {criterion: mean, optimizer.lr: 1.0e+30}
