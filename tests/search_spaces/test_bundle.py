import search_spaces
from search_spaces.bundle import bundle


def test_a_folder_travels_whole_though_a_file_in_it_went_first(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("a.npz", "train-images"):
        (tmp_path / "data" / name).write_text(name)
    tasks = "[{dataset: {path: ./data/a.npz}}, {dataset: {name: mnist, root: ./data}}]"
    (tmp_path / "study.yaml").write_text(f"tasks: {tasks}\nepochs: 1\nmethods: {{mean: {{}}}}")
    file = tmp_path / "sent" / bundle(search_spaces.load(tmp_path / "study.yaml"), tmp_path / "sent")
    assert {path.read_text() for path in (file.parent / "data").iterdir()} == {"a.npz", "train-images"}
