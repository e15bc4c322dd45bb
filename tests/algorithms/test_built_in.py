"""Each built-in algorithm against a plain PyTorch loop that is written from its definition."""

import copy
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import optimize
from sklearn.linear_model import LogisticRegression, Ridge
from torch.nn import functional

import study
from search_spaces import schema
from study.learners import algorithms
from tests.algorithms.studies import QUANTITY, REGRESSION, ROWS, G, X, Y, built, file, finish
from tests.in_process import train

XS, YS, GS = map(torch.from_numpy, (X, Y, G))


def seed_epoch(epoch):
    torch.manual_seed(int(np.random.SeedSequence([1, epoch, 1]).generate_state(1)[0]))


def losses(outputs, labels):
    return functional.cross_entropy(outputs, labels, reduction="none")


def assert_same_training(learner, step, batches=None):
    """`step` takes the model, a batch's rows and the epoch, and leaves the gradient for a step of plain SGD."""
    model = copy.deepcopy(learner.model)
    start, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.1)
    for epoch in (1, 2, 3):
        seed_epoch(epoch)
        for rows in (batches or learner.source.samples)(epoch):
            optimizer.zero_grad()
            step(model, rows, epoch)
            optimizer.step()
    finish(learner)
    torch.testing.assert_close(learner.model.state_dict(), model.state_dict(), atol=2e-5, rtol=1e-4)
    assert (model[-1].weight - start[-1].weight).abs().max() > 1e-3


def test_the_study_file_knows_them_all():
    assert list(algorithms.BUILT_IN) == list(schema.ALGORITHMS)


@pytest.mark.parametrize("worst", [60, 15])
def test_mixup_under_the_mean_and_under_cvar(worst):
    def step(model, rows, _):
        share, other = float(torch.distributions.Beta(0.4, 0.4).sample()), rows[torch.randperm(60)]
        outputs = model(share * XS[rows] + (1 - share) * XS[other])
        (share * losses(outputs, YS[rows]) + (1 - share) * losses(outputs, YS[other])).topk(worst)[0].mean().backward()

    assert_same_training(built({"algorithm": "mixup", "alpha": 0.4, "criterion": "cvar", "beta": 1 - worst / 60}), step)


def test_jtt_draws_the_first_models_errors_more_often():
    learner, first = (
        built({"algorithm": "jtt", "upweight": 6, "first_epochs": 2}),
        built({"criterion": "mean"}, epochs=2),
    )
    finish(first)
    is_wrong, order = (first.model(XS).argmax(1) != YS).numpy(), np.arange(240)
    np.random.default_rng(1).shuffle(order)
    chances = np.where(is_wrong[order], 6, 1) / np.where(is_wrong[order], 6, 1).sum()

    def batches(epoch):
        return torch.from_numpy(order[np.random.default_rng([1, epoch]).choice(240, 240, p=chances)]).split(60)

    assert 0.1 < is_wrong[:240].mean() < 0.45 and is_wrong[torch.cat(batches(1))].mean() > 0.5
    assert_same_training(learner, lambda model, rows, _: losses(model(XS[rows]), YS[rows]).mean().backward(), batches)


@pytest.mark.parametrize("single_output", [False, True])
def test_dfr_is_scikit_learns_l1_regression_on_the_half_that_does_not_select(single_output):
    model = {"name": "plain_mlp", "hidden": 8, "single_output": single_output}
    learner = built({"algorithm": "dfr", "c": 0.5, "repeats": 2}, model=model)
    lent = learner.source.lent_validation().splits["val"] + 240
    body = copy.deepcopy(learner.algorithm.first)[:3]
    features = body(XS[lent]).double().numpy()
    alive = features.std(0) > 0
    mean, std = features.mean(0)[alive], features.std(0)[alive]
    members, scores = [np.flatnonzero(G[lent] == group) for group in range(3)], []
    seed_epoch(0)
    for _ in range(2):
        rows = np.concatenate([each[torch.randperm(len(each))[: min(map(len, members))]] for each in members])
        l1 = {"l1_ratio": 1} | ({} if LogisticRegression().penalty == "deprecated" else {"penalty": "elasticnet"})
        fit = LogisticRegression(C=0.5, solver="saga", tol=1e-9, max_iter=100_000, **l1)
        fit.fit((features[rows][:, alive] - mean) / std, Y[lent][rows])
        scores.append(fit.decision_function((body(XS).double().numpy()[:, alive] - mean) / std))
    history = finish(learner)
    np.testing.assert_allclose(learner.model(XS).diff().detach()[:, 0], np.mean(scores, 0), atol=0.01)

    selecting = learner.results()["val"]["rows"] + 240
    assert sorted([*lent.tolist(), *selecting.tolist()]) == list(range(240, 360))
    assert np.abs(np.bincount(G[lent]) - np.bincount(G[selecting])).max() <= 1
    assert history["val_loss"] == pytest.approx([losses(learner.model(XS[selecting]), YS[selecting]).mean().item()] * 4)


BACKWARDS = """
import torch

class Net(torch.nn.Module):
    def __init__(self, scale: float = 1.0):
        super().__init__()
        self.head, self.body, self.scale = torch.nn.Linear(8, 2), torch.nn.Linear(4, 8), scale

    def forward(self, x):
        return self.scale * self.head(self.body(x).relu())
"""


def test_the_last_layer_is_the_one_that_is_called_last():
    Path("net.py").write_text(BACKWARDS)
    finish(learner := built({"algorithm": "dfr"}, model="./net.py:Net"))
    first = learner.algorithm.first
    assert learner.model.body.weight.equal(first.body.weight) and not learner.model.head.weight.equal(first.head.weight)
    with pytest.raises(study.InputError, match=r"outputs are those of an nn\.Linear"):
        built({"algorithm": "dfr"}, model={"name": "./net.py:Net", "scale": 2})


def test_eiil_is_irm_on_the_signs_of_the_first_models_slopes():
    learner = built({"algorithm": "eiil", "penalty": 5, "warmup": 1, "first_epochs": 2})
    logit = learner.algorithm.first(XS).diff()[:, 0]
    inferred = (logit.sigmoid() - YS) * logit > 0

    def step(model, rows, epoch):
        scale, strength = torch.ones((), requires_grad=True), 5 if epoch > 1 else 1
        risks = [
            losses(model(XS[own]) * scale, YS[own]).mean() for own in (rows[inferred[rows]], rows[~inferred[rows]])
        ]
        penalties = [torch.autograd.grad(risk, scale, create_graph=True)[0] ** 2 for risk in risks]
        ((sum(risks) / 2 + strength * sum(penalties) / 2) / strength).backward()

    assert_same_training(learner, step)


def test_coral():
    def step(model, rows, _):
        features, penalty = [model[:-1](XS[rows[GS[rows] == group]]) for group in range(3)], 0
        for one, other in itertools.combinations(features, 2):
            first, second = (each - each.mean(0) for each in (one, other))
            penalty += ((one.mean(0) - other.mean(0)) ** 2).mean()
            penalty += ((first.T @ first / (len(one) - 1) - second.T @ second / (len(other) - 1)) ** 2).mean()
        (losses(model(XS[rows]), YS[rows]).mean() + 2 * penalty / 3).backward()

    assert_same_training(built({"algorithm": "coral", "penalty": 2}), step)


def test_dann_is_a_gradient_reversal():
    learner = built({"algorithm": "dann", "penalty": 0.7, "adversary_lr": 0.05})
    adversary = copy.deepcopy(learner.algorithm.adversary)
    adam = torch.optim.Adam(adversary.parameters(), 0.05)

    def step(model, rows, _):
        features = model[:-1](XS[rows])
        (reversed_ := features.clone()).register_hook(lambda gradient: -0.7 * gradient)
        adam.zero_grad()
        (losses(model[-1](features), YS[rows]).mean() + losses(adversary(reversed_), GS[rows]).mean()).backward()
        adam.step()

    assert_same_training(learner, step)


def by_group(model, rows, **options):
    risks = [losses(model(XS[own]), YS[own]).mean() for own in (rows[GS[rows] == group] for group in range(3))]
    return risks, [torch.autograd.grad(risk, model.parameters(), **options) for risk in risks]


def test_iga():
    def step(model, rows, _):
        risks, gradients = by_group(model, rows, create_graph=True)
        whole = torch.autograd.grad(sum(risks) / 3, model.parameters(), create_graph=True)
        penalty = sum(((own - mean) ** 2).sum() for each in gradients for own, mean in zip(each, whole, strict=True))
        (sum(risks) / 3 + 0.3 * penalty).backward()

    assert_same_training(built({"algorithm": "iga", "penalty": 0.3}), step)


def test_and_mask():
    def step(model, rows, _):
        for (name, weight), *each in zip(model.named_parameters(), *by_group(model, rows)[1], strict=True):
            each = [gradient / gradient.norm() if "weight" in name else gradient for gradient in each]
            weight.grad = (sum(map(torch.sign, each)).abs() > 3 * 0.8) * sum(each) / 3

    assert_same_training(built({"algorithm": "and_mask", "tau": 0.8}), step)


def test_arl():
    learner = built({"algorithm": "arl", "warmup_steps": 3, "adversary_lr": 0.5})
    adversary, steps = copy.deepcopy(learner.algorithm.adversary), itertools.count(1)
    adagrad = torch.optim.Adagrad(adversary.parameters(), 0.5, initial_accumulator_value=0.1)

    def step(model, rows, _):
        own = losses(model(XS[rows]), YS[rows])
        if next(steps) <= 3:
            return own.mean().backward()
        scores = adversary(torch.cat([XS[rows], torch.eye(2)[YS[rows]]], 1))[:, 0].sigmoid()
        adagrad.zero_grad()
        ((1 + scores / scores.mean()) * own).mean().backward()
        for weight in adversary.parameters():
            weight.grad.neg_()
        return adagrad.step()

    assert_same_training(learner, step)


CONVEX = REGRESSION | {
    "model": {"name": "linear", "bias": False, "init": "zero"},
    "loss": "half_squared_error",
    "optimizer": {"name": "sgd", "lr": 0.003, "momentum": 0, "weight_decay": 0.01},
}
TAIL = {"criterion": "cvar", "beta": 0.5, "shift_cost": 1}
A, B = X[:240].astype(float), QUANTITY[:240].astype(float)


def weights_of(own):
    order, q = np.argsort(own), np.empty(240)
    z = own[order] / 240 + 1 / 240
    q[order] = z - optimize.isotonic_regression(z - np.repeat([0, 1 / 120], 120)).x
    return q


def draws():
    for epoch in (1, 2, 3):
        seed_epoch(epoch)
        yield torch.randint(240, (240,)).tolist()


def final_weights(method, **keys):
    finish(learner := built(method, **CONVEX | keys))
    return learner.model[1].weight.detach().numpy()[0]


def test_lsvrg():
    w = np.zeros(4)
    for rows in draws():
        errors = A @ w - B
        q = weights_of(errors**2 / 2)
        mean = A.T @ (q * errors)
        for i in rows:
            w = w - 0.003 * (240 * q[i] * (A[i] @ w - B[i] - errors[i]) * A[i] + mean + 0.01 * w)
    np.testing.assert_allclose(final_weights({"algorithm": "lsvrg", **TAIL}), w, rtol=1e-6)


def test_prospect():
    w, latest, table = np.zeros(4), B**2 / 2, -B[:, None] * A
    rho = q = weights_of(latest)
    rho, mean = rho.copy(), rho @ table
    for i in itertools.chain(*draws()):
        gradient, latest[i] = (A[i] @ w - B[i]) * A[i], (A[i] @ w - B[i]) ** 2 / 2
        change = q[i] * gradient - rho[i] * table[i]
        w = (w - 0.003 * (240 * change + mean)) / (1 + 0.003 * 0.01)
        mean, rho[i], table[i], q = mean + change, q[i], gradient, weights_of(latest)
    np.testing.assert_allclose(final_weights({"algorithm": "prospect", **TAIL}), w, rtol=1e-6)


def test_the_exact_solve_of_the_mean_is_ridge_regression():
    ridge = Ridge(240 * 0.01, fit_intercept=False).fit(A, B)
    np.testing.assert_allclose(final_weights({"algorithm": "exact"}), ridge.coef_, rtol=1e-6)


def test_the_exact_solve_of_cvar_with_its_kinks_equals_a_search_without_gradients():
    def objective(w):
        return np.sort((A @ w - B) ** 2 / 2)[-24:].mean() + 0.005 * w @ w

    best = optimize.OptimizeResult(x=np.zeros(4))
    for _ in range(5):
        best = optimize.minimize(objective, best.x, method="Nelder-Mead", tol=1e-10, options={"maxiter": 5000})
    history = finish(built({"algorithm": "exact", "criterion": "cvar", "beta": 0.9}, **CONVEX))
    assert history["train_objective"][-1] == pytest.approx(best.fun, abs=1e-5)


def test_the_report_draws_how_far_each_optimizer_is_from_the_optimum():
    methods = {
        "exact": {"algorithm": "exact", **TAIL},
        "sgd": TAIL,
        "lsvrg": {"algorithm": "lsvrg", **TAIL},
        "mean": {},
    }
    done = study.load(train(file({}, **CONVEX, methods=methods, epochs=12), "out").location)
    final = done.trials().set_index("method")["train_objective"]
    assert 0 <= final["lsvrg"] - final["exact"] < 1e-6 < 1e-3 < final["sgd"] - final["exact"]
    assert "Distance from the optimum" in (page := done.report()).read_text()
    assert (page.parent / "figures/quantity/optimum.pdf").exists()


@pytest.mark.parametrize(
    ("method", "keys", "message"),
    [
        ({"algorithm": "exact"}, {}, "needs a linear model"),
        ({"algorithm": "lsvrg", "criterion": "flooding", "theta": 0.1}, CONVEX, "convex and monotone"),
        ({"algorithm": "exact", "balance": "groups"}, CONVEX, "give it balance: none"),
        ({"algorithm": "jtt"}, REGRESSION, "jtt needs classes"),
        ({"algorithm": "jtt", "first_epochs": 0}, {}, "whole number from 1"),
        ({"algorithm": "jtt", "first_epochs": 1, "after": {"epochs": 2}}, {}, "says the same"),
        ({"algorithm": "coral"}, {"model": "linear"}, "only that layer is trained"),
        ({"algorithm": "iga"}, {"dataset": "digits"}, "needs groups"),
        ({"algorithm": "dfr"}, {"dataset": "digits"}, "needs groups"),
        ({"algorithm": "dfr", "criterion": "group_dro"}, {}, "balances the groups itself"),
        ({"algorithm": "mixup", "alpha": 0}, {}, r"alpha must be in \(0, inf\)"),
        ({"algorithm": "mixup", "criterion": "logit_adjusted"}, {}, "would ignore the algorithm's losses"),
        ({"algorithm": "mixup", "criterion": "trimmed", "alpha": 0.1}, {}, "write algorithm.alpha or criterion.alpha"),
        ({"algorithm": "mixxup"}, {}, "unknown algorithm 'mixxup'.*mixup"),
        ({}, {"methods": {"jtt": {"criterion": "cvar"}}}, "algorithm: jtt .*\n.*algorithm: none"),
    ],
)
def test_a_mistake_is_refused_before_training(method, keys, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file(method, **keys), "out")


def test_keys_go_to_the_algorithm_or_the_criterion_and_a_label_names_either():
    methods = {
        "cvar": {"algorithm": "mixup", "alpha": 0.3, "beta": 0.5},
        "both": {"algorithm": "mixup", "criterion": "trimmed", "algorithm.alpha": 1, "criterion.alpha": [0.1, 0.2]},
        "mixup": {},
        "jtt": {"algorithm": "none", "criterion": "mean"},
    }
    found = [each.specification for each in train(file({}, methods=methods, epochs=1), "out").plan().settings]
    assert [(each.algorithm and each.algorithm.parameters["alpha"], each.criterion.name) for each in found] == [
        *((0.3, "cvar"), (1, "trimmed"), (1, "trimmed"), (0.2, "mean"), (None, "mean"))
    ]
    assert [each.criterion.parameters["alpha"] for each in found[1:3]] == [0.1, 0.2]


def test_the_tables_say_what_each_method_used_and_one_first_stage_serves_a_grid():
    methods = {
        "mean": {},
        "jtt": {"upweight": [2, 3, 5, 10, 20, 50]},
        "dfr": {},
        "group_dro": {},
        "coral": {},
        "arl": {},
    }
    store = train(file({}, methods=methods, seeds=[1, 2]), "out")
    assert len({trial.parent for trial in store.plan().trials if trial.setting.method == "jtt"}) == 2
    done = study.load(store.location)
    uses = ["", "a first training", "groups, validation rows, a first training", "groups", "groups", ""]
    assert list(done.select().headline["uses"]) == uses
    assert "groups, validation rows" in (done.report().parent / "tables/summary.tex").read_text()
    assert len(done.predictions(method="dfr", seed=1, split="val")) == 60

    arrays = dict(np.load("data.npz"))
    np.savez("data.npz", **arrays | {"y_val": Y[ROWS["val"]][::-1]})
    again = study.plan(file({}, methods=methods, seeds=[1, 2]), "out").methods.set_index("method")["missing"]
    assert again[again > 0].to_dict() == {"dfr": 2}
