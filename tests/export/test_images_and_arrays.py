import base64
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from mlflow import pyfunc
from mlflow.exceptions import MlflowException
from PIL import Image
from sklearn.datasets import load_digits

import study
from study.core.errors import InputError
from study.export.inputs import ImageFiles
from tests import in_process
from tests.data.test_frames import written
from tests.export.answers import STORES, losses, posted


@pytest.mark.parametrize("keys", [{}, {"image_size": [6, 5], "pad": 8}])
def test_image_files_of_any_size_and_mode_give_the_stored_losses(tmp_path, trained, keys):
    rng = np.random.default_rng(0)
    for split, count in (("train", 20), ("test", 4)):
        for label in ("cat", "dog"):
            (folder := tmp_path / "pets" / split / label).mkdir(parents=True)
            for number in range(count):
                image = Image.fromarray(rng.integers(256, size=(8 + number % 3, 7, 4), dtype=np.uint8))
                image.convert(["RGB", "RGBA", "L"][number % 3]).save(folder / f"{number}.png")
    done, row = trained(tmp_path, {"path": "./pets", **keys}, normalize=True)
    model = pyfunc.load_model(done.export(row["trial_id"], tmp_path / "model").uri)
    files = sorted((tmp_path / "pets" / "test").glob("*/*"))
    answer = posted(model, {"dataframe_records": [{"image": base64.b64encode(f.read_bytes()).decode()} for f in files]})
    assert losses(answer, [f.parent.name for f in files]) == pytest.approx(*done.test_losses().values(), abs=1e-5)

    Image.new("L", (1, 1)).save(whole := io.BytesIO(), "PNG")
    for wrong in (b"GIF89a", str(files[0])):  # a server must not open the paths that it is sent
        with pytest.raises(MlflowException, match="row 2, is no image"):
            model.predict(pd.DataFrame({"image": [whole.getvalue(), wrong]}))


def test_arrays_keep_their_channels_last_and_labels_that_are_numbers(tmp_path, trained):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 6, 5, 3)).astype("float32"), rng.choice([-3, 2, 10], 100)
    np.savez(tmp_path / "a.npz", x_train=x[:80], y_train=y[:80], x_test=x[80:], y_test=y[80:])
    done, row = trained(tmp_path, {"path": "./a.npz", "channels_last": True, "pad": 8})
    model = pyfunc.load_model(done.export(row["trial_id"], tmp_path / "model").uri)
    answer = model.predict(x[80:])
    assert losses(answer, y[80:]) == pytest.approx(*done.test_losses().values(), abs=1e-5)
    assert (answer["prediction"] == y[80:]).mean() == pytest.approx(row["test_acc"])
    with pytest.raises(MlflowException, match=r"input\[0\] holds NaN"):
        model.predict(x[:1] * np.float32("nan"))


def test_a_study_that_the_release_stored(tmp_path):
    done = study.load(shutil.copytree(STORES / "format-1", tmp_path / "old"))
    row = done.select().choices.iloc[0]
    x, y = load_digits(return_X_y=True)
    answer = posted(pyfunc.load_model(done.export(row["trial_id"], tmp_path / "m").uri), {"inputs": x[-360:].tolist()})
    assert losses(answer, y[-360:]).mean() == pytest.approx(row["test_loss"], rel=1e-4)


def files_of(*images):
    files = [io.BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file, "PNG")
    return pd.DataFrame({"image": [file.getvalue() for file in files]})


def test_images_of_12_bits_get_the_scale_of_training(tmp_path, trained):
    images = np.random.default_rng(0).integers(4096, size=(24, 5, 5), dtype=np.uint16)
    images[20:] //= 4  # their own range would give them another scale
    labels = ["a", "b"] * 12
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := tmp_path / "scans" / ("train" if number < 20 else "test") / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    done, row = trained(tmp_path, {"path": "./scans", "pad": 7}, normalize=True)
    assert done.rerun(row["trial_id"]).identical
    model = pyfunc.load_model(done.export(row["trial_id"], tmp_path / "model").uri)
    answer = model.predict(files_of(*images[[20, 22, 21, 23]]))
    assert losses(answer, "aabb") == pytest.approx(*done.test_losses().values(), abs=1e-5)
    with pytest.raises(MlflowException, match=r"row 2, has values up to .* 4095 was white"):
        model.predict(files_of(images[0], images[0] * 16))


def test_a_model_of_8_bits_refuses_an_image_that_it_would_see_as_black():
    inputs, image = ImageFiles(shape=[1, 2, 2]), np.full((2, 2), 4000, np.uint16)
    assert inputs.prepare(files_of(image * 16)).x.max() == 250
    with pytest.raises(InputError, match="trained on images of 8 bits"):
        inputs.prepare(files_of(image))


PIXELS = """
import numpy as np, torch
def load(white, as_dataset=False):
    x, y = np.random.randint(256, size=(40, 3, 4, 4)), np.arange(40) % 2
    x = x.astype("uint8") if white == 255 else x / 255
    return torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y)) if as_dataset else (x, y)
"""


@pytest.mark.parametrize(
    ("dataset", "normalize"),
    [({"white": 255}, True), ({"white": 255, "as_dataset": True}, "imagenet"), ({"white": 1}, False)],
)
def test_pixels_on_the_other_scale_are_refused_by_the_server(tmp_path, trained, dataset, normalize):
    (tmp_path / "pixels.py").write_text(PIXELS)
    done, row = trained(tmp_path, {"name": "./pixels.py:load", **dataset}, normalize=normalize)
    model = pyfunc.load_model(done.export(row["trial_id"], tmp_path / "model").uri)
    pixels = np.random.default_rng(0).integers(256, size=(2, 3, 4, 4))
    right, wrong = (pixels, pixels / 255) if dataset["white"] == 255 else (pixels / 255, pixels)
    assert len(posted(model, {"inputs": right.tolist()})) == 2
    with pytest.raises(MlflowException, match="and the model takes pixels") as refused:
        posted(model, {"inputs": wrong.tolist()})
    assert refused.value.get_http_status_code() == 400


def test_a_data_frame_goes_into_the_model_by_name(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["heat", "rain", "wind"]).assign(
        days=range(60)
    )
    x["days"] %= 7
    y = (x["heat"] > 0).astype(int)
    file = {"name": "n", "dataset": ((x[:40], y[:40]), (x[40:], y[40:])), "model": "linear", "seeds": 1, "epochs": 2}
    in_process.train(written(file | {"methods": {"mean": {}}}, tmp_path), tmp_path / "out")
    done = study.load(tmp_path / "out")
    model = pyfunc.load_model(done.export(done.trials()["trial_id"][0], tmp_path / "model").uri)
    rows = x[40:][["wind", "days", "heat", "rain"]]
    for answer in (model.predict(rows), posted(model, {"dataframe_split": rows.to_dict("split")})):
        assert losses(answer, y[40:]) == pytest.approx(*done.test_losses().values(), abs=1e-5)
    with pytest.raises(MlflowException, match=r"missing inputs \['heat'\]"):
        model.predict(rows.rename(columns={"heat": "warmth"}))
    with pytest.raises(MlflowException, match="row 1: rain is nan"):
        model.predict(rows.assign(rain=np.nan))
