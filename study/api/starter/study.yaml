# yaml-language-server: $schema=study.schema.json
#
#   study plan study.yaml    says what would be trained
#   study run study.yaml     trains what is missing, and prints the selection
#
# Paths are relative to this file. What is left out takes a default that suits the data.
name: mine

dataset: digits
# dataset: {path: ./mine.csv, label: species}                  # or .parquet, .npz, or a folder of images
# dataset: {path: ./mine.csv, label: price, regression: true}
# dataset: {name: fashion_mnist, subset: 3000, label_noise: 0.2}

# model: {name: ./mine.py:network, width: 64}
# loss: {name: ./mine.py:focal, gamma: 2}

seeds: 3                              # a count or a list. Raise it later, and only the new seeds train
epochs: 20                            # for a first look. Remove this line, and the trials go on to the default
# batch_size: 200
# optimizer: {name: adam, lr: 0.001}

methods:                              # a list or a generator is an axis of the grid. See: study criteria list
  mean: {}
  cvar: {beta: {linspace: [0.2, 0.8, 3]}}
  softad: {theta: [0.01, 0.05, 0.2]}
  mine: {criterion: ./mine.py:MeanDeviation, scale: [0.1, 0.5, 1]}

# risks: {cvar90: {criterion: cvar, beta: 0.9}}                # measured on every split, whatever is trained on
# metrics: [balanced_acc, worst_class_acc, calibration_error]
# select: {metric: val_loss, epoch: best, per: mean}
