"""A trainable whose trials only wait. It is light enough for 64 workers on a laptop."""

import time
from collections.abc import Sequence
from typing import Any

import ray

from benchmarks.studies import synthetic
from study.scheduling.work import Launch
from study.store.store import Store

_REPORT_SECONDS = 2.0  # as a real trial


def wait_pack(config: dict[str, int], launch: Launch, packs: Sequence[Any], seconds: float, **_: Any) -> dict[str, Any]:
    store = Store(launch.store)
    for job in ray.get(packs[config["pack"]]):
        began = time.time()
        while True:
            epoch = min(synthetic.EPOCHS, int((time.time() - began) / seconds * synthetic.EPOCHS))
            store.save_record(job.training, synthetic.record(job.training, epoch, launch.token, int(began * 1000)))
            if epoch == synthetic.EPOCHS:
                break
            time.sleep(max(0.0, min(_REPORT_SECONDS, began + seconds - time.time())))
    return {"warnings": [], "problem": ""}
