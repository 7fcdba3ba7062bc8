"""Tables as their writers save them, and which shot each row belongs to."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from felsight import InputError
from felsight.core.batch import by_text
from felsight.io.run import open_run
from felsight.io.shot_axes import Wanted
from felsight.io.tables.text_table import read_table

SHOTS = 12
# Nanoseconds, with more digits than a float holds.
STAMPS = np.uint64(1_700_000_000_000_000_001) + np.arange(SHOTS, dtype=np.uint64)
WANTED = np.arange(SHOTS) % 3 == 1


def delays(content):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path("t.csv"), ("delay_ps",)).numbers("delay_ps").tolist()


@pytest.mark.parametrize(
    "content",
    [
        "file,delay_ps\na,0.5\nb,-12\n",
        "\ufefffile,delay_ps\r\na,0.5\r\nb,-12\r\n",
        "sep=;\nfile;Delay (ps)\na;0,5\nb;-12\n;\n",
        "Scan of Monday\n\nfile\tdelay_ps\t\na\t5.00E-01\t\n\nb\t−12\t\n",
        '"file", "delay_ps"\n# aligned again\n"a", "0,5"\n"b", "-12"',
        "delay_ps\n0.5\n-12\n",
        "Delay (ps)\n0,5\n-12\n",
        "file   delay_ps\na      0.5\nb      -12\n",
        ",delay_ps\n0,0.5\n1,-12\n",
        ";delay_ps\n0;0,5\n1;-12\n",
        "   delay_ps\n0       0.5\n1     -12.0\n",
        "# delay_ps\n5.0e-01\n-1.2e+01\n",
        "# delay_ps scan\n# run delay_ps\n7 0.5\n8 -12\n",
        "# run,delay_ps\n7 0.5\n8 -12\n",
        "# run delay_ps\n7,0.5\n8,-12\n",
        "# delay_ps is the stage\nrun,delay_ps\n7,0.5\n8,-12\n",
        "Scan of delay_ps\nrun,delay_ps\n7,0.5\n8,-12\n",
        "note,delay_ps\ndelay_ps,0.5\nb,-12\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content):
    assert delays(content) == [0.5, -12]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file;delay_ps\na;1,250\n", "line 2.*decimals or thousands"),
        ("file,delay_ps\na,0,5\n", "line 2: 3 values under 2 headings"),
        ("file,delay_ps\na,5 ps\n", "line 2.*not a plain number"),
        ("file,delay_ps,Delay ps\na,1,2\n", "two columns"),
        ("file,delay_ps\n", "no rows"),
        ("file,time\na,1\n", "no heading row"),
        ("delay_ps\n1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        delays(content)


@pytest.fixture
def kept(save):
    """Which shots a table keeps, of one file with time stamps unless others are named."""
    save("run.h5", data=np.ones((SHOTS, 8, 8)), timestamp=STAMPS)

    def read(table, files="run.h5", keep="ok=1"):
        run = open_run(files, Wanted(), keep=[keep], table=table)
        batch = run.read(0, run.shots)
        return batch.index.tolist(), by_text(batch.skipped)

    return read


def shuffled(frame):
    return frame.sample(frac=1, random_state=1)


WRITERS = {
    "pandas": lambda frame: frame.to_csv("t.csv"),
    "pandas, sorted by another column": lambda frame: shuffled(frame).to_csv("t.csv"),
    "pandas, read and saved again": lambda frame: (
        shuffled(frame).rename_axis("Unnamed: 0").reset_index().to_csv("t.csv", index=False)
    ),
    "pandas, two tables joined": lambda frame: frame.set_axis([*range(6)] * 2).to_csv("t.csv"),
    "pandas, with time stamps": lambda frame: (
        shuffled(frame.assign(timestamp=STAMPS)).reset_index(drop=True).to_csv("t.csv")
    ),
    "pandas, indexed by time stamp": lambda frame: shuffled(frame.set_axis(STAMPS)).to_csv("t.csv"),
    "shots from 0": lambda frame: shuffled(frame.assign(shot=range(SHOTS))).to_csv("t.csv", index=False),
    "frames from 1": lambda frame: shuffled(frame.assign(Frame=range(1, 13))).to_csv("t.csv", index=False),
    "savetxt": lambda frame: np.savetxt("t.csv", np.c_[np.ones(SHOTS), frame.ok], header="energy ok"),
    "a German spreadsheet": lambda frame: frame.ok.map({True: "WAHR", False: "FALSCH"}).to_csv(
        "t.csv", sep=";"
    ),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_table_keeps_the_shots_that_it_names(kept, write):
    write(pd.DataFrame({"ok": WANTED}))
    assert kept("t.csv")[0] == [1, 4, 7, 10]


def test_a_data_frame_serves_as_a_table(kept):
    assert kept(shuffled(pd.DataFrame({"ok": WANTED})), keep="ok==True")[0] == [1, 4, 7, 10]


@pytest.mark.parametrize("key", [{"timestamp": STAMPS}, {}], ids=["by time stamp", "by the index"])
def test_shots_that_a_table_lacks_are_skipped_and_counted(kept, key):
    pd.DataFrame({"ok": WANTED} | key).drop([0, 4, 11]).to_csv("t.csv", index=not key)
    assert kept("t.csv") == ([1, 7, 10], {"with no row in the table": 3, "failing ok = 1": 6})


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ({"timestamp": STAMPS.astype(float)}, "all their digits"),
        ({"timestamp": STAMPS + np.uint64(100)}, "No row .* has the timestamp of any shot"),
        ({"shot": np.arange(1012, 1000, -1)}, "not in order of shot"),
        ({"file": "other.h5"}, "names none of the input files"),
    ],
)
def test_rows_that_name_other_shots_are_never_taken_in_order(kept, key, cause):
    pd.DataFrame({"ok": WANTED} | key).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=cause):
        kept("t.csv")


@pytest.mark.parametrize("heading", ["file", "File name", "path", "image", ""])
@pytest.mark.parametrize("spelling", ["f{}.npy", "D:\\data\\f{}.npy", "f{}"])
def test_a_file_column_is_matched_by_name_under_any_heading(kept, heading, spelling):
    for number in range(SHOTS):
        np.save(f"f{number}.npy", np.ones((8, 8)))
    rows = sorted(f"{spelling.format(number)},{WANTED[number]}\n" for number in range(SHOTS))
    Path("t.csv").write_text(f"{heading},ok\n" + "".join(rows))
    assert kept("t.csv", "f*.npy")[0] == [1, 4, 7, 10]


@pytest.mark.parametrize(
    "frames", [[*range(6)] * 2, range(SHOTS), None], ids=["in each", "through", "unnumbered"]
)
def test_rows_name_frames_in_files_of_one_name(kept, frames):
    for folder in "ab":
        Path(folder).mkdir()
        np.save(f"{folder}/run.npy", np.ones((6, 8, 8)))
    ok = np.isin(np.arange(SHOTS), [1, 8])
    table = pd.DataFrame({"file": ["a/run.npy"] * 6 + ["b/run.npy"] * 6, "ok": ok})
    table = table.iloc[np.roll(range(SHOTS), 6)] if frames is None else shuffled(table.assign(frame=frames))
    assert kept(table, "*/run.npy")[0] == [1, 8]


def test_a_limit_keeps_all_its_digits(kept):
    assert kept(None, keep=f"timestamp>{STAMPS[9]}") == ([10, 11], {f"failing timestamp > {STAMPS[9]}": 10})


def test_a_table_gives_each_file_its_value_and_its_units(felsight, counts):
    np.save("run10.npy", counts[:30])
    np.save("run9.npy", counts[30:])
    Path("delays.csv").write_text("file,delay (ps)\nD:\\data\\run10.npy,1\nrun9.npy,7\n")
    summary = felsight(
        "xpfs contrast run10.npy run9.npy -o out.h5 --method counts --table delays.csv --group-by delay"
    )
    assert summary["groups"] == [1, 7]
    assert np.ravel(summary["region_kbar"]) == pytest.approx([counts[:30].mean(), counts[30:].mean()])
    felsight.text("export out.h5 --by shot -o shots.csv")
    assert pd.read_csv("shots.csv")["delay (ps)"].tolist() == [7] * 10 + [1] * 30


def test_an_optional_value_is_nan_where_a_file_lacks_it(save, counts):
    save("a.h5", data=counts[:2])
    save("b.h5", data=counts[:2], delay=[-99999, 3])
    run = open_run("*.h5", Wanted(), optional=["delay"])
    for values in (run.values(0, 4), run.read(0, 4).values):
        assert np.array_equal(values["delay"], [np.nan, np.nan, np.nan, 3], equal_nan=True)
    with pytest.raises(InputError, match="has no dalay"):
        open_run("*.h5", Wanted(), optional=["dalay"])
