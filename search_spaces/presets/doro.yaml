# Table 2 of Zhai, Dan, Kolter and Ravikumar, "DORO: Distributional and Outlier Robust Optimization" (ICML 2021).
# The data is ProPublica's COMPAS table (Larson et al., 2016).
# It is downloaded, unless you give its folder: --set dataset.root=FOLDER
name: doro
# The paper has no validation split. We take a tenth of its training rows, to show what honest selection gives.
dataset: {name: compas, overlapping_groups: true, validation: 0.1}
normalize: false
model: {name: plain_mlp, hidden: [10], init: torch, single_output: true}
seeds: 10
epochs: 300
batch_size: 128
optimizer: {name: torch.optim:ASGD, lr: 0.01}
methods:  # the paper's α is 1 − beta, and gives the radius (1/α − 1)² / 2
  erm: {criterion: mean}
  cvar: {beta: [0.5, 0.8]}
  cvar_doro: {criterion: doro, beta: [0.5, 0.8], epsilon: [0.05, 0.2]}
  chi2_dro: {criterion: dro, radius: [0.5, 8]}
  chi2_doro: {criterion: doro, radius: [0.5, 8], epsilon: [0.05, 0.2]}
metrics: [worst_group_acc]
select: {metric: test_worst_group_acc, epoch: best, oracle: true}  # as the paper does
report: {columns: [test_acc, test_worst_group_acc]}
published:
  source: Zhai et al. (2021), Table 2. The paper does not give its chosen settings; α = 0.5 and ε = 0.2 won in a rerun.
  winners:
    - {method: cvar, beta: 0.5}
    - {method: cvar_doro, beta: 0.5, epsilon: 0.2}
    - {method: chi2_dro, radius: 0.5}
    - {method: chi2_doro, radius: 0.5, epsilon: 0.2}
  results:
    - {method: erm, metric: test_acc, value: 0.6931, within: 0.004}
    - {method: erm, metric: test_worst_group_acc, value: 0.6883, within: 0.004}
    - {method: cvar, metric: test_acc, value: 0.6852, within: 0.013}
    - {method: cvar, metric: test_worst_group_acc, value: 0.6822, within: 0.013}
    - {method: cvar_doro, metric: test_acc, value: 0.6938, within: 0.004, above: cvar}
    - {method: cvar_doro, metric: test_worst_group_acc, value: 0.6911, within: 0.004, above: cvar}
    - {method: chi2_dro, metric: test_acc, value: 0.6793, within: 0.013}
    - {method: chi2_dro, metric: test_worst_group_acc, value: 0.6732, within: 0.013}
    - {method: chi2_doro, metric: test_acc, value: 0.6962, within: 0.004, above: chi2_dro}
    - {method: chi2_doro, metric: test_worst_group_acc, value: 0.6922, within: 0.004, above: chi2_dro}
