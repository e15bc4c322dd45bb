"""A paragraph for a paper: the protocol, the search, the selection, the test and the compute."""

from collections.abc import Iterator

from study.analysis import searches, verdicts
from study.reporting import formats
from study.reporting.report import caveats, compute, findings, names, trust
from study.reporting.report.results import Results

_OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}


def paragraph(results: Results) -> str:
    sentences = [
        *_protocol(results),
        *_search(results),
        *_selection(results),
        *_test(results),
        compute.in_words(results),
    ]
    return formats.printable(" ".join(filter(None, sentences)))


def _protocol(results: Results) -> Iterator[str]:
    plan, baselines = results.plan, set(results.baselines.values())
    methods = [
        title for method, title in results.titles.items() if any(method in results.rivals(t) for t in results.tasks)
    ]
    sizes = {task: trust.size_of_test(results, task) for task in results.tasks}
    tasks = [
        task if size is None else f"{task} ({names.counted(size, 'test example')})" for task, size in sizes.items()
    ]
    where = names.listed(tasks) if len(tasks) <= 6 else f"{len(tasks)} tasks"
    if methods and baselines:
        yield f"We compared {names.listed(methods)} with {results.baseline} on {where}."
    else:
        yield f"We trained {names.listed(list(results.titles.values()))} on {where}."
    seeds = names.counted(len({trial.seed for trial in plan.trials}), "seed")
    folds = results.selection.folds["fold"].nunique()
    yield f"Each setting was run with {seeds}{f' in each of {folds} folds' * (folds > 1)}."
    if networks := [each.specification for each in plan.settings if not each.specification.estimator]:
        models = names.listed(sorted({each.model.name.rpartition(":")[2] for each in networks}), "or")
        steps = {_OPTIMIZERS.get(each.optimizer.name, each.optimizer.name.rpartition(":")[2]) for each in networks}
        batches = sorted({each.batch_size for each in networks}, key=lambda size: str(size).rjust(20))
        in_batches = (
            "on the full batch"
            if batches == ["full"]
            else f"in batches of {names.listed(list(map(str, batches)), 'or')}"
        )
        yield (
            f"Models ({models}) were trained for {names.counted(plan.goal.epochs, 'epoch')} with "
            f"{names.listed(sorted(steps), 'or')}, {in_batches}."
        )


def _search(results: Results) -> Iterator[str]:
    search, counts = results.plan.search, set(searches.budgets(results.whole_plan).values())
    if search and search.draws:
        adaptive = f", and then {search.adaptive} more from a tree-structured Parzen estimator" * bool(search.adaptive)
        up_to = "up to " * (min(counts) < search.draws + search.adaptive)
        drawn = names.counted(search.draws, "setting")
        yield f"Each method had {up_to}{drawn} from a scrambled Sobol sequence{adaptive}."
    elif counts == {1}:
        yield "Each method had one fixed setting."
    else:
        yield f"Each method had a grid of {'settings' if len(counts) > 1 else f'{max(counts)} settings'}."
    yield from caveats.budgets(results)
    if search and search.rungs:
        epochs = f"epoch{'s' * (len(search.rungs) > 1)} {names.listed(list(map(str, search.rungs)))}"
        yield f"Successive halving kept the best 1 in {search.factor} of each method's settings at {epochs}."


def _selection(results: Results) -> Iterator[str]:
    yield findings.ranking(results, "was")
    if len(results.selection.folds):
        yield "Each fold selected on its own validation rows, and test metrics were pooled over the folds."
    if any(trial.only_selects for trial in results.plan.trials):
        yield "A setting's validation result was its mean over the training domains, each held out in turn."
    if results.fresh_seeds:
        fresh = names.counted(len(results.fresh_seeds), "fresh seed")
        yield f"The selected settings were then trained with {fresh}, from which we report the results."
    if results.plan.rule.oracle:
        yield caveats.ORACLE
    totals = results.totals
    counts = {
        "diverged": totals["diverged"],
        "failed": totals["failed"],
        "had not finished": totals["pending"] + totals["running"],
    }
    if parts := [f"{count:,} {words}" for words, count in counts.items() if count]:
        yield f"Of {totals.total():,} trials, {names.listed(parts)}; those took no part."


def _test(results: Results) -> Iterator[str]:
    tests = results.tests.main.query("primary") if len(results.tests.main) else results.tests.main
    if tests.empty or tests["p"].isna().all() or results.plan.rule.oracle:
        return
    bases = set(tests.loc[tests["p"].notna(), "basis"])
    yield f"Each method was paired with {results.baseline} by seed."
    if verdicts.CROSSED in bases:
        widened = ", widened for overlapping training sets (Nadeau and Bengio)" * bool(len(results.selection.folds))
        yield (
            "Tests and 95% intervals treat seeds and test examples as crossed random effects (Obuchowski and "
            f"Rockette){widened}."
        )
    if verdicts.SEEDS in bases:
        which = "Some tests" if len(bases) > 1 else "Tests and 95% intervals"
        yield f"{which} allow for the variation between seeds alone."
    yield (
        "We applied Holm's correction at the 5% level within each task: to the tests of the selection metric, and "
        "separately to all others."
    )
    if results.is_drawn:
        yield "A claim about a method, and not only its selected setting, also allows for the luck of the search."
