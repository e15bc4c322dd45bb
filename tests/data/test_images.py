import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from study.core.errors import InputError
from study.data import readers
from study.data.options import ReadOptions


def save(path, mode="RGB", size=(8, 6), colour=(10, 20, 30), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)


def test_mixed_sizes_and_modes_stray_files_and_broken_images(tmp_path, caplog):
    cats, dogs = tmp_path / "train/cats", tmp_path / "train/dogs"
    save(cats / "1.png")
    save(cats / "2.PNG", "L", (30, 9), 40)
    save(cats / "3.png", "RGBA", colour=(1, 2, 3, 0))
    save(cats / "4.png", "I;16", colour=50 * 256)
    save(cats / "deeper/5.tif", "CMYK", (3, 3), (255, 0, 255, 0))
    save(dogs / "6.gif", colour=(60, 70, 80))
    save(dogs / ".thumbnail.png")
    save(tmp_path / "test/dogs/7.bmp", colour=(7, 8, 9))
    (cats / "Thumbs.db").write_text("x")
    (cats / "loop").symlink_to(cats)
    (dogs / "page.jpg").write_text("<html>404</html>")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)).save(dogs / "cut.png")
    (dogs / "cut.png").write_bytes((dogs / "cut.png").read_bytes()[:100])

    examples = readers.read("images", tmp_path)
    colours = [[10, 20, 30], [40] * 3, [255] * 3, [50] * 3, [0, 255, 0], [60, 70, 80]]
    assert np.array_equal(
        examples.splits["train"].x, np.broadcast_to(np.array(colours)[:, :, None, None], (6, 3, 6, 8))
    )
    assert (examples.classes, examples.splits["train"].y.tolist()) == (("cats", "dogs"), [0, 0, 0, 0, 0, 1])
    assert (examples.splits["test"].x[:, :, 0, 0].tolist(), examples.splits["test"].y.tolist()) == ([[7, 8, 9]], [1])
    assert "2 images cannot be read and are left out: dogs/page.jpg, dogs/cut.png" in caplog.text


def test_grey_photographs_are_turned_upright_and_a_test_split_is_held_out(tmp_path):
    pixels = np.arange(6, dtype=np.uint8).reshape(2, 3)
    (exif := Image.Exif())[0x0112] = 6  # to be turned clockwise
    for number in range(10):
        (folder := tmp_path / ("train", "bus")[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png", exif=exif)
    examples = readers.read("images", tmp_path)
    assert examples.splits["train"].x[0].tolist() == [np.rot90(pixels, -1).tolist()]
    assert (examples.classes, sorted(examples.splits["test"].y)) == (("bus", "train"), [0, 1])
    assert readers.read("images", tmp_path, ReadOptions(image_size=[4, 5])).input_shape == (1, 4, 5)


def test_a_validation_folder_is_the_test_split_only_if_there_is_no_other(tmp_path):
    for name in ("train/a/1", "train/a/2", "train/b/3", "val/a/4", "val/b/5"):
        save(tmp_path / f"{name}.png")
    assert len(readers.read("images", tmp_path).splits["test"].x) == 2
    save(tmp_path / "Test/a/6.png")
    examples = readers.read("images", tmp_path)
    assert (len(examples.splits["train"].x), len(examples.splits["test"].x)) == (5, 1)


def test_refusals(tmp_path):
    save(tmp_path / "loose.png")
    with pytest.raises(InputError, match="a folder for each class"):
        readers.read("images", tmp_path)
    for number in range(1000):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        (tmp_path / f"{number % 2}/{number}.png").hardlink_to(tmp_path / "loose.png")
    with pytest.raises(InputError, match=r"a batch of 8 images.* takes 960.0 GB in memory.*smaller image_size"):
        readers.read("images", tmp_path, ReadOptions(image_size=[100_000, 100_000]))


def test_relabel_joins_the_folders_of_one_class(tmp_path):
    for shade, name in enumerate(["Oak", "elm", "oak"]):
        (tmp_path / name).mkdir()
        for number in range(5):
            Image.new("L", (4, 4), 10 * shade).save(tmp_path / name / f"{number}.png")
    examples = readers.read("images", tmp_path, ReadOptions(relabel={"Oak": "oak"}))
    train = examples.splits["train"]
    found = {(int(x.max()), examples.classes[y]) for x, y in zip(train.x, train.y, strict=True)}
    assert found == {(0, "oak"), (10, "elm"), (20, "oak")}


def folder_of(folder, images, ending="tif", split="train"):
    for number, pixels in enumerate(images):
        (path := folder / split / "ab"[2 * number // len(images)] / f"{number:03}.{ending}").parent.mkdir(
            parents=True, exist_ok=True
        )
        (write_colour if pixels.ndim == 3 else lambda path, pixels: Image.fromarray(pixels).save(path))(path, pixels)
    return folder


def write_colour(path, pixels):
    """Pillow cannot write 16 bits for each of several channels."""
    height, width, channels = pixels.shape
    if path.suffix == ".png":
        header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
        rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
        chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
        body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    else:
        data, is_packed = pixels.astype("<u2").tobytes(), path.suffix == ".tiff"
        data = zlib.compress(data) if is_packed else data
        tags = {256: width, 257: height, 258: 16, 259: 8 if is_packed else 1, 262: 2, 273: 122, 277: 3, 278: height}
        entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in (tags | {279: len(data)}).items())
        path.write_bytes(b"II*\0" + struct.pack("<IH", 8, 9) + entries + bytes(4) + data)


def read_deep(folder, images, ending="tif", **options):
    folder_of(folder_of(folder, images, ending), images[::-1][:2], ending, "test")
    examples = readers.read("images", folder, ReadOptions(**options))
    x = examples.splits["train"].x
    return examples, (x.read(x.items).inputs.numpy() if options.get("stream") else x).transpose(0, 2, 3, 1).squeeze()


BYTES = np.random.default_rng(0).permutation(6 * 256).reshape(6, 16, 16) % 256


@pytest.mark.parametrize(
    ("stored", "ending", "pixel_range"),
    [
        (BYTES.astype("uint16"), "png", [0, 255]),
        ((4 * BYTES + 3).astype("uint16"), "tif", [0, 1023]),
        ((16 * BYTES).astype("int32"), "tif", [0, 4095]),
        ((16 * BYTES - 1024).astype("int32"), "tif", [-1024, 3071]),
        ((2 * BYTES + 29000).astype("uint16"), "png", [29000, 29511]),
        ((256 * BYTES + 7).astype("uint16"), "png", [0, 65535]),
        ((4096 * BYTES).astype("int32"), "tif", [0, 2**20 - 1]),
        ((BYTES / 255).astype("float32"), "tif", [0, 1]),
    ],
)
def test_images_keep_their_signal_whichever_bits_they_use(tmp_path, stored, ending, pixel_range):
    examples, pixels = read_deep(tmp_path, stored, ending)
    assert np.array_equal(pixels, BYTES)
    assert examples.decided["pixel_range"] == pixel_range
    assert read_deep(tmp_path, stored, ending, stream=True)[0].fingerprint() == examples.fingerprint()


@pytest.mark.parametrize(("ending", "channels"), [("png", 2), ("png", 3), ("png", 4), ("tif", 3), ("tiff", 3)])
@pytest.mark.parametrize("factor", [16, 256])
def test_colour_images_of_16_bits(tmp_path, ending, channels, factor):
    colours = np.stack([BYTES, BYTES, BYTES] if channels == 2 else [BYTES, 255 - BYTES, BYTES // 2], -1)
    opaque = np.full((*BYTES.shape, 1 - channels % 2), 65535)
    stored = np.concatenate([factor * colours[..., : 1 if channels == 2 else 3] + 5, opaque], -1)
    assert np.array_equal(read_deep(tmp_path, stored, ending)[1], colours)


def test_the_earlier_scale_is_one_line(tmp_path):
    stored = (16 * BYTES).astype("uint16")
    assert np.array_equal(read_deep(tmp_path, stored, pixel_range=[0, 65535])[1], stored >> 8)


def test_a_faulty_pixel_or_one_odd_image_does_not_darken_the_rest(tmp_path):
    stored = np.tile(16 * BYTES, (2, 1, 1)).astype("uint16")
    stored[:, 0, 0] = 65535
    assert np.array_equal(read_deep(tmp_path, stored)[1][:6, 1:], BYTES[:, 1:])
    stored[7] *= 15
    with pytest.raises(InputError, match=r"pixel_range: \[0, 4095\] to make.*pixel_range: \[0, 65535\] to leave"):
        read_deep(tmp_path, stored)
    assert np.array_equal(read_deep(tmp_path, stored, pixel_range=[0, 4095])[1][:6, 1:], BYTES[:, 1:])


def test_splits_that_use_other_bits_are_refused(tmp_path):
    folder_of(folder_of(tmp_path, (16 * BYTES).astype("uint16")), (256 * BYTES).astype("uint16"), split="test")
    with pytest.raises(InputError, match="train have values up to 4095, and those of test up to 65535"):
        readers.read("images", tmp_path)


UPRIGHT = {5: np.transpose, 6: lambda a: np.rot90(a, -1), 7: lambda a: np.rot90(a, 2).T, 8: np.rot90}


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize(("mode", "compression"), [("L", "raw"), ("I;16", "raw"), ("RGB", "raw"), ("L", "tiff_lzw")])
def test_a_tiff_on_its_side_is_upright_and_whole(tmp_path, orientation, mode, compression):
    pixels = np.arange(24, dtype=np.uint8).reshape(3, 8)
    for name in ("train/a/1", "train/a/2", "train/b/3", "test/a/4"):
        (path := tmp_path / f"{name}.tif").parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels + 30 * int(name[-1])).convert(mode)
        image.save(path, compression=compression, tiffinfo={0x0112: orientation})
    assert np.array_equal(readers.read("images", tmp_path).splits["train"].x[0, 0], UPRIGHT[orientation](pixels + 30))


@pytest.mark.parametrize(("train", "test"), [("training", "testing"), ("train", "test_set"), ("seg_train", "seg_test")])
def test_folders_of_splits_under_other_names_are_refused_with_lines_that_work(tmp_path, train, test):
    folder_of(folder_of(tmp_path, BYTES[:4].astype("uint8"), split=train), BYTES[4:].astype("uint8"), split=test)
    with pytest.raises(InputError, match=f"path: {tmp_path / train} and test: {tmp_path / test}"):
        readers.read("images", tmp_path)
    examples = readers.read("images", tmp_path / train, ReadOptions(test=test))
    assert (examples.classes, len(examples.splits["test"])) == (("a", "b"), 2)


def test_a_class_whose_images_cannot_be_read_is_refused(tmp_path):
    folder_of(tmp_path, BYTES.astype("uint8"), split=".")
    (tmp_path / "c").mkdir()
    (tmp_path / "c/1.jpg").write_text("<html>403</html>")
    with pytest.raises(InputError, match="1 of the 1 images of 'c' in train cannot be read"):
        readers.read("images", tmp_path)


@pytest.mark.parametrize("name", ["{patient}_{view}", "patient{patient}/{view}", "Subject_{patient}_view{view}"])
def test_the_images_of_a_patient_stay_in_one_split(tmp_path, name):
    rows = ["file,patient_id"]
    for patient, view in np.ndindex(15, 4):
        file = f"{'ab'[patient % 2]}/{name.format(patient=patient, view=view)}.png"
        save(tmp_path / file, "L", colour=4 * patient + view)
        rows.append(f"{file},{patient}")
    if has_table := name.startswith("{"):
        (tmp_path / "metadata.csv").write_text("\n".join(rows))
    examples = readers.read("images", tmp_path, ReadOptions(metadata=["metadata.csv"] * has_table))
    train, test = (set(examples.splits[split].x[:, 0, 0, 0] // 4) for split in ("train", "test"))
    assert (len(train | test), train & test) == (15, set())


def test_a_class_called_person_may_number_its_files_anew_in_each_split(tmp_path):
    for shade, (split, label, number) in enumerate(np.ndindex(2, 2, 8)):
        name = ("bike", "person")[label]
        save(tmp_path / ("train", "test")[split] / name / f"{name}_{number}.png", "L", colour=shade)
    assert "keep_together" not in readers.read("images", tmp_path).decided
