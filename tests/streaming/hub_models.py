"""Stock models of transformers, which are built from a configuration and so need no download."""

import transformers
from torch import nn

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def bert(num_classes):
    config = transformers.BertConfig(vocab_size=30, max_position_embeddings=8, num_labels=num_classes, **SMALL)
    return transformers.BertForSequenceClassification(config)


def headless(num_classes):
    return bert(num_classes).bert


def vit(num_classes):
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_labels=num_classes, **SMALL)
    return transformers.ViTForImageClassification(config)


class Wrapped(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.inner = bert(num_classes)

    def forward(self, inputs):
        return self.inner(**inputs)


class Keywords(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.scores = nn.Embedding(30, num_classes)

    def forward(self, input_ids, attention_mask):
        return (self.scores(input_ids) * attention_mask[..., None]).sum(1)
