"""Each built-in metric against an independent calculation."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from study.core.metrics import REGISTRY


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_class_metrics_agree_with_scikit_learn():
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(0, 4, (2000,), generator=generator) ** 2 % 5  # of five classes, two never occur
    outputs = torch.randn(2000, 5, generator=generator) + 1.5 * torch.eye(5)[labels]
    outputs[:20] *= 1000  # a confidence of exactly 1
    inputs = {"labels": labels, "predicted": outputs.argmax(1), "confidence": outputs.softmax(1).amax(1)}

    confidence, predicted = (each.numpy() for each in outputs.double().softmax(1).max(1))
    bins, hits = np.digitize(confidence, np.linspace(0, 1, 16), right=True), predicted == labels.numpy()
    gaps = [np.mean(bins == b) * abs(hits[bins == b].mean() - confidence[bins == b].mean()) for b in set(bins)]
    expected = {
        "acc": metrics.accuracy_score(labels, predicted),
        "balanced_acc": metrics.balanced_accuracy_score(labels, predicted),
        "worst_class_acc": metrics.recall_score(labels, predicted, labels=[0, 1, 4], average=None).min(),
        "calibration_error": sum(gaps),
    }
    found = {name: REGISTRY[name].compute(inputs | {"num_classes": 5}).item() for name in expected}
    assert found == pytest.approx(expected, abs=1e-7)
