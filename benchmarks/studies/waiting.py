"""Stands in for a worker, with trials that only wait. It is light enough for 64 workers on a laptop."""

import time
from collections.abc import Sequence

from benchmarks.studies import synthetic
from study.execution.packs import Launch, Node, PackResult, WorkItem
from study.store.store import Store

_REPORT_SECONDS = 2.0  # as a real trial


def wait_pack(items: Sequence[WorkItem], launch: Launch, _node: Node, seconds: float) -> PackResult:
    store = Store(launch.store)
    for item in items:
        began = time.time()
        while True:
            epoch = min(synthetic.EPOCHS, int((time.time() - began) / seconds * synthetic.EPOCHS))
            store.save_record(item.training, synthetic.record(item.training, epoch, launch.token, int(began * 1000)))
            if epoch == synthetic.EPOCHS:
                break
            time.sleep(max(0.0, min(_REPORT_SECONDS, began + seconds - time.time())))
    return PackResult()
