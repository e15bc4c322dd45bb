# Who earns over $50,000 a year? Five ways to train, judged by the worst of the four groups by sex and income.
# The data is by Becker and Kohavi (1996), from the UCI Machine Learning Repository.
# It is downloaded, unless you give its folder: --set dataset.root=FOLDER
name: adult
dataset: {name: adult, group: [sex, income]}
normalize: true
model: {name: mlp, hidden: [64]}
seeds: 5
epochs: 10
batch_size: 256
optimizer: {name: sgd, lr: 0.01, momentum: 0.9}
methods:
  erm: {criterion: mean}
  # These two train on the groups. GroupDRO draws them equally often too, as its authors do.
  balanced: {criterion: mean, balance: groups}
  group_dro: {step: [0.01, 0.1], balance: groups}
  # These two see the groups only when their setting is selected.
  cvar: {beta: [0.2, 0.5, 0.8], threshold: exact}
  doro: {beta: [0.2, 0.5, 0.8], epsilon: 0.01}
metrics: [worst_group_acc]
select: {metric: val_worst_group_acc, epoch: last}
report: {columns: [test_acc, test_worst_group_acc]}
published:
  source: The manual of risksweep, as no paper has this study. Each winner is the best on the mean over the five seeds.
  winners: [{method: group_dro, step: 0.01}, {method: cvar, beta: 0.2}, {method: doro, beta: 0.5}]
  results:
    - {method: erm, metric: test_acc, value: 0.853, within: 0.01}
    - {method: erm, metric: test_worst_group_acc, value: 0.558, within: 0.03}
    - {method: balanced, metric: test_worst_group_acc, value: 0.769, within: 0.03}
    - {method: group_dro, metric: test_acc, value: 0.813, within: 0.01}
    - {method: group_dro, metric: test_worst_group_acc, value: 0.777, within: 0.03}
    - {method: cvar, metric: test_worst_group_acc, value: 0.56, within: 0.03}
    - {method: doro, metric: test_worst_group_acc, value: 0.56, within: 0.03}
