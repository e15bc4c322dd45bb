# The protocol of Holland (2024) on 3,000 of Fashion-MNIST's training examples, with a narrower network and fewer
# epochs: 250 trials in about 20 minutes on two cores. The test set is whole.
name: fashion-small
dataset: {name: fashion_mnist, subset: 3000}
model: {name: mlp, hidden: [200]}
seeds: [17716, 961412, 457707, 491380, 1029701]
epochs: 100
batch_size: 200
optimizer: {name: sgd, lr: 0.1, momentum: 0.9}
threshold: learned  # as in the paper. The default is exact
methods:
  cvar: {beta: {linspace: [0, 0.9, 10]}}
  dro:  # radius = (1/(1-t) - 1)^2 / 2 for t = 0, 0.1, ..., 0.9
    radius: [0, 0.00617283950617, 0.03125, 0.0918367346939, 0.222222222222,
             0.5, 1.125, 2.72222222222, 8, 40.5]
  flooding: {theta: {linspace: [0.01, 1, 10]}}
  softad: {theta: [0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5, 0.75]}
  tilted: {gamma: {linspace: [0, 2, 10]}}
select: {metric: val_acc, epoch: last, per: seed}
