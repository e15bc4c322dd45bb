"""Each built-in metric against an independent calculation."""

import numpy as np
import pandas as pd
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


def measure(name, outputs, labels, **more):
    inputs = {"outputs": outputs, "labels": labels, "predicted": outputs.argmax(-1), "num_classes": outputs.shape[-1]}
    return REGISTRY[name].compute(inputs | more).item()


@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize("distinct", [1, 4, 300])
def test_auc_and_f1_agree_with_scikit_learn_however_many_ties(classes, distinct):
    generator = torch.Generator().manual_seed(distinct)
    labels = torch.randint(classes, (300,), generator=generator)
    outputs = torch.randn(distinct, classes, generator=generator)[(torch.arange(300) % 3 + 5 * labels) % distinct]
    outputs += torch.randn(300, classes, generator=generator) * (distinct == 300)
    chances = outputs.double().softmax(1)
    area = metrics.roc_auc_score(labels, chances[:, 1] if classes == 2 else chances, multi_class="ovr")
    f1 = metrics.f1_score(labels, outputs.argmax(1), average="binary" if classes == 2 else "macro")
    assert (measure("auc", outputs, labels), measure("f1", outputs, labels)) == pytest.approx((area, f1), abs=1e-12)


def test_auc_tells_apart_examples_whose_probability_rounds_to_one():
    assert measure("auc", torch.tensor([[0.0, 800], [0, 900]]), torch.tensor([0, 1])) == 1


@pytest.mark.parametrize("quantities", [1, 3])
def test_regression_metrics_agree_with_scikit_learn(quantities):
    outputs, labels = torch.randn(2, 50, quantities, generator=torch.Generator().manual_seed(0)).cumsum(-1) + 1000
    expected = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    for name, function in expected.items():
        found = measure(name, outputs.squeeze(-1), labels)
        assert found == pytest.approx(function(labels.double().numpy(), outputs.double().numpy()), rel=1e-9)


def test_group_metrics_agree_with_pandas_and_skip_an_absent_group():
    generator = torch.Generator().manual_seed(0)
    outputs, losses = torch.randn(200, 3, generator=generator), -torch.rand(200, generator=generator).double()
    labels, groups = torch.randint(3, (200,), generator=generator), 2 * torch.randint(3, (200,), generator=generator)
    means = pd.DataFrame({"hit": outputs.argmax(1) == labels, "loss": losses}).groupby(groups.numpy()).mean()
    expected = {
        "worst_group_acc": means["hit"].min(),
        "group_balanced_acc": means["hit"].mean(),
        "worst_group_loss": means["loss"].max(),
    }
    found = {name: measure(name, outputs, labels, losses=losses, groups=groups, num_groups=6) for name in expected}
    assert found == pytest.approx(expected, abs=1e-12)


def test_an_undefined_metric_is_nan():
    outputs, zeros = torch.tensor([[1.0, 0], [2, 0]]), torch.zeros(2, dtype=torch.int64)
    found = [measure("auc", outputs, zeros), measure("f1", outputs, zeros), measure("r2", outputs, torch.ones(2, 2))]
    assert np.isnan(found).all()
