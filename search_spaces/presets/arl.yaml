# Lahoti et al., "Fairness without Demographics through Adversarially Reweighted Learning" (NeurIPS 2020), on the Adult
# data of Becker and Kohavi (1996). Race and sex are no features, and neither method sees the groups.
# It is downloaded, unless you give its folder: --set dataset.root=FOLDER
name: arl
dataset: {name: lahoti_adult, validation: 0.1}
normalize: false
model: {name: plain_mlp, hidden: [64, 32], single_output: true}
seeds: 5
epochs: 17  # about the paper's 1,000 steps
batch_size: 512
optimizer: {name: torch.optim:Adagrad, lr: 0.01, initial_accumulator_value: 0.1}
methods:
  erm: {criterion: mean}
  arl: {adversary_lr: 2, warmup_steps: 250}
metrics: [auc, group_balanced_auc, worst_group_auc]
select: {metric: val_auc, epoch: last}
report: {columns: [test_auc, test_group_balanced_auc, test_worst_group_auc, test_black_women_auc]}
published:
  source: Lahoti et al. (2020), on Adult. We have these numbers at second hand.
  results:
    - {method: erm, metric: test_auc, value: 0.898}
    - {method: erm, metric: test_group_balanced_auc, value: 0.891}
    - {method: erm, metric: test_worst_group_auc, value: 0.867}
    - {method: erm, metric: test_black_women_auc, value: 0.875}
    - {method: arl, metric: test_auc, value: 0.907, within: 0.01}
    - {method: arl, metric: test_group_balanced_auc, value: 0.915, within: 0.01}
    - {method: arl, metric: test_worst_group_auc, value: 0.881, within: 0.01}
    - {method: arl, metric: test_black_women_auc, value: 0.942, within: 0.01}
