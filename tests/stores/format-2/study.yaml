# The study that wrote this store. It is never run again: every later version must open the store as it is.
name: second
dataset: {path: ./people.csv, split_column: fold, group: [town, label], missing: impute}
model: linear
normalize: true
batch_size: 40
seeds: 2
epochs: 2
metrics: [worst_group_acc, {name: margin, function: ./mine.py:margin, better: higher}]
methods:
  cvar: {beta: 0.5}
  group_dro: {step: {loguniform: [0.01, 1]}, balance: groups}
search:
  space: {optimizer.lr: {loguniform: [0.01, 0.3]}}
  draws: 2
  adaptive: 1
  confirm: 2
select: {metric: val_worst_group_acc}
report: {columns: [test_acc, test_later_worst_group_acc]}
