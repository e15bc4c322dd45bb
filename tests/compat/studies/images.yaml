# torchvision's models with their fast paths, and what is done to images.
name: images
dataset: ./own.py:pictures
optimizer: {lr: 0.0001}
normalize: true
batch_size: 32
seeds: [7]
epochs: 1
methods:
  resnet: {criterion: mean, model: resnet18, optimizer.momentum: 0, optimizer.weight_decay: 0.01}
  with_dropout: {criterion: mean, model: squeezenet1_1, normalize: imagenet}
  augmented: {criterion: mean, model: mlp, model.hidden: [[8]], optimizer.lr: 0.01, crop: 2, flip: true}
  padded: {criterion: mean, model: linear, dataset.pad: 34}
  grey: {criterion: mean, model: squeezenet1_1, dataset: ./own.py:grey_pictures}
