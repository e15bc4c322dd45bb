"""The Python API. Torch, Ray and MLflow are imported only by the calls that need them."""

from study.api.comparison import compare
from study.api.debugging import debug
from study.api.diagnosis import doctor
from study.api.evaluation import evaluate
from study.api.handle import Study, load
from study.api.jobs import job, submit
from study.api.launch import plan, run
from study.api.reproduction import reproduce

__all__ = ["Study", "compare", "debug", "doctor", "evaluate", "job", "load", "plan", "reproduce", "run", "submit"]
