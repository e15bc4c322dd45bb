"""A virtual environment in a second: it has its own packages first, and then borrows those of this one.

`python -m tests.environments FOLDER [RAY]` makes the one of `make oldest`.
"""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
BORROWED = ("torch", "torchvision")  # another torch would bring 4 GB of CUDA libraries
OF_USERS = ("datasets", "transformers")  # of the extra `dev`. The latest ones refuse our oldest dependencies


def borrowing(folder):
    """Returns its Python. What is installed in editable form, as this project may be, is not borrowed."""
    venv.create(folder, symlinks=True)
    own = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    borrowed = [path for path in sys.path if path.endswith("-packages")]  # with those that this one borrows itself
    (own / "borrowed.pth").write_text("".join(f"{path}\n" for path in borrowed))
    return folder / "bin" / "python"


def lower_bounds():
    """The oldest version that `pyproject.toml` allows of each dependency, also in `cluster` and `OF_USERS`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    listed = [*map(Requirement, [*project["dependencies"], *extras["cluster"]])]
    listed += [each for each in map(Requirement, extras["dev"]) if each.name in OF_USERS]
    return {each.name: bound.version for each in listed for bound in each.specifier if bound.operator == ">="}


def install_oldest(folder, ray=None):
    """Fails if the bounds cannot be installed together. With pip, because uv does not see what is borrowed."""
    versions = lower_bounds() | ({"ray": ray} if ray else {})
    left_out = (*BORROWED, "pyarrow") if ray else BORROWED  # a later Ray needs a later pyarrow
    install = [borrowing(folder), "-m", "pip", "install", "--no-warn-conflicts", "--constraint", folder / "pins.txt"]
    (folder / "pins.txt").write_text(
        "".join(f"{name}=={versions[name]}\n" for name in versions if name not in left_out)
    )
    subprocess.run([*install, "--editable", f"{ROOT}[cluster]", *OF_USERS], check=True)
    if not all((folder / "bin" / command).exists() for command in ("ray", "mlflow")):  # a borrowed package has none
        subprocess.run([*install, "ray", "mlflow", "--no-deps", "--ignore-installed"], check=True)


if __name__ == "__main__":
    install_oldest(Path(sys.argv[1]).absolute(), *sys.argv[2:])
