"""Made-up people, in files of the form of UCI's Adult."""

import numpy as np


def write(folder, rows=(1200, 600)):
    """As in the real data, few women have a high income, and the test file has a title and full stops."""
    rng = np.random.default_rng(0)
    for name, count, title, stop in zip(
        ("adult.data", "adult.test"), rows, ("", "|1x3 Cross validator\n"), ("", "."), strict=True
    ):
        lines = []
        for _ in range(count):
            sex = rng.choice(["Female", "Male"])
            is_high = rng.random() < (0.2 if sex == "Female" else 0.4)
            age, years, hours = rng.normal(np.array([36, 9, 38]) + is_high * np.array([7, 2, 6]), [9, 2, 9]).astype(int)
            work, school, job, role = (rng.choice(["?", "Other", "Private"]) for _ in range(4))
            cells = [age, work, rng.integers(40) * 5000, school, years, "Divorced", job, role, "White", sex]
            cells += [
                rng.choice([0, 2174]),
                rng.choice([0, 1902]),
                hours,
                "Cuba",
                (">50K" if is_high else "<=50K") + stop,
            ]
            lines.append(", ".join(map(str, cells)) + "\n")
        (folder / name).write_text(title + "".join(lines) + "\n")
