# Mehta, Roulet, Pillutla and Harchaoui, "Distributionally Robust Optimization with Bias and Variance Reduction"
# (ICLR 2024): SGD stalls on a spectral risk, and LSVRG and Prospect reach its optimum. The data is from UCI and DELVE.
# It is downloaded, unless you give its folder: --set dataset.root=FOLDER
name: prospect
tasks:  # the weight decay is 1 over the number of training examples
  - {name: yacht, dataset.name: prospect_yacht, optimizer.weight_decay: 0.00409836065574}
  - {name: energy, dataset.name: prospect_energy, optimizer.weight_decay: 0.00162866449511}
  - {name: concrete, dataset.name: prospect_concrete, optimizer.weight_decay: 0.00121359223301}
  - {name: kin8nm, dataset.name: prospect_kin8nm, optimizer.weight_decay: 0.000152601861743}
  - {name: power, dataset.name: prospect_power, optimizer.weight_decay: 0.000130650640188}
dataset: prospect_yacht
model: {name: linear, bias: false, init: zero}
loss: half_squared_error
normalize: false
normalize_labels: false
seeds: 3
epochs: 64
batch_size: 64
optimizer: {name: sgd, lr: 0.03, momentum: 0}
methods:
  exact_cvar: {algorithm: exact, criterion: cvar, beta: 0.5, shift_cost: 1}
  exact_extremile: {algorithm: exact, criterion: extremile, r: 2, shift_cost: 1}
  exact_esrm: {algorithm: exact, criterion: esrm, aversion: 1, shift_cost: 1}
  sgd: {criterion: cvar, beta: 0.5, shift_cost: 1, optimizer.lr: [0.01, 0.03, 0.1]}
  lsvrg: {algorithm: lsvrg, criterion: cvar, beta: 0.5, shift_cost: 1, optimizer.lr: [0.01, 0.03]}
  prospect: {algorithm: prospect, criterion: cvar, beta: 0.5, shift_cost: 1, optimizer.lr: [0.01, 0.03]}
select: {metric: val_loss, epoch: last, per: mean}
report: {columns: [train_objective, test_rmse], baseline: exact_cvar}
published:
  source: Mehta et al. (2024). The optima and the step sizes are those in the authors' repository.
  winners:
    - {task: yacht, method: sgd, optimizer.lr: 0.03}
    - {task: yacht, method: lsvrg, optimizer.lr: 0.03}
    - {task: yacht, method: prospect, optimizer.lr: 0.03}
    - {task: energy, method: sgd, optimizer.lr: 0.1}
    - {task: energy, method: lsvrg, optimizer.lr: 0.03}
    - {task: energy, method: prospect, optimizer.lr: 0.03}
    - {task: concrete, method: sgd, optimizer.lr: 0.1}
    - {task: concrete, method: lsvrg, optimizer.lr: 0.01}
    - {task: concrete, method: prospect, optimizer.lr: 0.01}
  results:
    - {task: yacht, method: exact_cvar, metric: train_objective, value: 0.19419635299, within: 1e-8}
    - {task: yacht, method: exact_extremile, metric: train_objective, value: 0.19418946115, within: 1e-8}
    - {task: yacht, method: exact_esrm, metric: train_objective, value: 0.19136517088, within: 1e-8}
    - {task: energy, method: exact_cvar, metric: train_objective, value: 0.06484413960, within: 1e-8}
    - {task: energy, method: exact_extremile, metric: train_objective, value: 0.06484414139, within: 1e-8}
    - {task: energy, method: exact_esrm, metric: train_objective, value: 0.06484187646, within: 1e-8}
    - {task: concrete, method: exact_cvar, metric: train_objective, value: 0.23214711478, within: 1e-8}
    - {task: concrete, method: exact_extremile, metric: train_objective, value: 0.23213475774, within: 1e-8}
    - {task: concrete, method: exact_esrm, metric: train_objective, value: 0.22857011869, within: 1e-8}
    - {task: kin8nm, method: exact_cvar, metric: train_objective, value: 0.36649696185, within: 1e-8}
    - {task: kin8nm, method: exact_extremile, metric: train_objective, value: 0.36611452957, within: 1e-8}
    - {task: kin8nm, method: exact_esrm, metric: train_objective, value: 0.35199939581, within: 1e-8}
    - {task: power, method: exact_cvar, metric: train_objective, value: 0.03862658198, within: 1e-8}
    - {task: power, method: exact_extremile, metric: train_objective, value: 0.03862607058, within: 1e-8}
    - {task: power, method: exact_esrm, metric: train_objective, value: 0.03812252160, within: 1e-8}
    - {task: yacht, method: sgd, metric: gap, above: 1e-3}
    - {task: yacht, method: lsvrg, metric: gap, below: 1e-7}
    - {task: yacht, method: prospect, metric: gap, below: 1e-7}
    - {task: energy, method: sgd, metric: gap, above: 1e-3}
    - {task: energy, method: lsvrg, metric: gap, below: 1e-7}
    - {task: energy, method: prospect, metric: gap, below: 1e-7}
    - {task: concrete, method: sgd, metric: gap, above: 1e-3}
    - {task: concrete, method: lsvrg, metric: gap, below: 1e-7}
    - {task: concrete, method: prospect, metric: gap, below: 1e-7}
