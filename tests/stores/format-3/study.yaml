# The study that wrote this store, first without its metrics. It is never run again: every later version must open it.
name: third
dataset: {path: ./people.csv, label: label, keep_together: person, group: town, test_fraction: 0.5}
model: linear
optimizer: {name: adam, lr: 0.5}
batch_size: 20
seeds: [1, 2]
epochs: 3
metrics: [auc, {name: margin, function: ./mine.py:margin, better: higher}]
methods:
  mean: {}
  cvar: {beta: 0.5}
select: {metric: val_loss, epoch: best}
report: {equivalent_within: {test_acc: 0.2}}
