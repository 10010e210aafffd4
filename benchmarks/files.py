"""Reading tables, bundles and images into the arrays that a job uses, beside pandas."""

import io
import multiprocessing
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table, timed

COLUMNS = ["sex", "race", "label", "score"]


def decisions(rows):
    import pandas as pd

    random = np.random.default_rng(0)

    def draw(*values):
        return pd.Categorical.from_codes(random.integers(0, len(values), rows), values)

    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "sex": draw("Female", "Male"),
            "race": draw("Asian", "Black", "Hispanic", "White"),
            "region": draw("north", "east", "south", "west"),
            "age": random.integers(18, 80, rows),
            "score": random.random(rows).round(6),
            "label": random.integers(0, 2, rows),
        }
    )


def write_inputs(folder):
    import pandas as pd
    import pyarrow as pa
    from PIL import Image

    from assay_engine.data.table.writing import write_csv

    for name, rows in {"1M.csv": 10**6, "10M.csv": 10**7}.items():
        table = pa.Table.from_pandas(decisions(rows))
        write_csv(folder / name, dict(zip(table.column_names, table.columns, strict=True)))
    table = decisions(10**6)
    text = (folder / "1M.csv").read_text()
    (folder / "1M-semicolons.csv").write_text(text.replace(",", ";").replace(".", ","))
    table.to_parquet(folder / "1M.parquet")
    table[:200_000].to_json(folder / "200k.jsonl", orient="records", lines=True)
    table[:10_000].to_excel(folder / "10k.xlsx", index=False)
    header, *lines = text.splitlines(keepends=True)
    with zipfile.ZipFile(folder / "1000-sources.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for source in range(1000):
            archive.writestr(f"{source}.csv", header + "".join(lines[source:500_000:1000]))
    pixels = np.random.default_rng(0).integers(0, 256, (10_000, 32, 32, 3), np.uint8)
    wide = pd.DataFrame(pixels.reshape(10_000, -1)[:, :784]).add_prefix("pixel").assign(label=1)
    wide.to_csv(folder / "784-features.csv", index=False)
    with zipfile.ZipFile(folder / "10k-images-32px.zip", "w") as archive:
        for index, image in enumerate(pixels):
            Image.fromarray(image).save(png := io.BytesIO(), "png", compress_level=1)
            archive.writestr(f"{index % 10}/{index}.png", png.getvalue())
    with zipfile.ZipFile(folder / "1k-images-224px.zip", "w") as archive:
        for index, image in enumerate(pixels[:1000]):
            Image.fromarray(image).resize((224, 224)).save(jpeg := io.BytesIO(), "jpeg", quality=90)
            archive.writestr(f"{index % 10}/{index}.jpg", jpeg.getvalue())


def with_assay(path):
    from assay.schemas.examples import ExampleOptions
    from assay.schemas.limits import Limits
    from assay_engine.data.bundles import read_bundle
    from assay_engine.data.examples.reading import read_examples
    from assay_engine.data.table.reading import read_table
    from assay_engine.job import InputFile

    def read():
        given = (
            InputFile(path, path.name),
            ExampleOptions(pixels=False if path.suffix == ".csv" else None),
            Limits(),
        )
        if "images" in path.name or "features" in path.name:
            return read_examples(*given).x[..., -1].sum(dtype=float)
        table = read_bundle(*given).table if "sources" in path.name else read_table(*given)
        return sum(table.categories(name).codes.sum() for name in COLUMNS[:3]) + table.numbers("score").sum()

    return read


def with_peer(path):
    """pandas, told the dialect and on its fastest engine; Pillow in a loop for images."""
    import pandas as pd
    from PIL import Image

    def members():
        with zipfile.ZipFile(path) as archive:
            yield from (io.BytesIO(archive.read(name)) for name in archive.namelist())

    def table():
        if "sources" in path.name:
            return pd.concat(pd.read_csv(member, engine="pyarrow") for member in members())
        if path.suffix == ".csv":
            dialect = {"sep": ";", "decimal": ","} if "semicolons" in path.name else {}
            return pd.read_csv(path, engine="pyarrow", **dialect)
        if path.suffix == ".jsonl":
            return pd.read_json(path, lines=True, engine="pyarrow")
        if path.suffix == ".xlsx":
            return pd.read_excel(path, engine="calamine")
        return pd.read_parquet(path)

    def read():
        if "images" in path.name:
            return np.stack([np.asarray(Image.open(member)) for member in members()])[:, :, -1].sum(
                dtype=float
            )
        if "features" in path.name:
            features = pd.read_csv(path, engine="pyarrow").drop(columns="label").to_numpy(np.float32)
            return features[:, -1].sum(dtype=float)
        frame = table()
        return (
            sum(pd.factorize(frame[name], sort=True)[0].sum() for name in COLUMNS[:3]) + frame["score"].sum()
        )

    return read


def measure(reader, path):
    """The checksum; seconds and peak MB of a first read, with its imports; and seconds of later ones."""
    checksum, first = timed(lambda: reader(path)())
    status = Path("/proc/self/status")
    peak = int(status.read_text().split("VmHWM:")[1].split()[0]) // 1000 if status.exists() else None
    return checksum, first, peak, timed(reader(path), 3 if first < 1.5 else 1)[1]


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(folder):
    rows = []
    for path in sorted(folder.iterdir()):
        ours, theirs = (in_new_process(measure, reader, path) for reader in (with_assay, with_peer))
        checksums, *figures = zip(ours, theirs, strict=True)
        assert np.isclose(*checksums, rtol=1e-9), path.name
        first, peak, later = figures
        rows.append(
            {
                "Input": path.name,
                "Assay, s": later[0],
                "Peer, s": later[1],
                "Times as fast": later[1] / later[0],
                "First read, s (peer)": f"{first[0]:.2f} ({first[1]:.2f})",
                "Peak MB (peer)": f"{peak[0]} ({peak[1]})",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        in_new_process(write_inputs, Path(scratch))
        compare(Path(scratch))
