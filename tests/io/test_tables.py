import csv
from pathlib import Path

import numpy as np
import pytest

from felsight import InputError
from felsight.io.report_page import Page
from felsight.io.table import read_table, write_table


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
        "file   delay_ps\na      0.5\nb      -12\n",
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
        ("file,delay_ps,Delay ps\n", "two columns"),
        ("file,time\na,1\n", "no heading row"),
        ("delay_ps\n1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        delays(content)


def test_a_table_gives_each_file_its_value_by_name(felsight, counts):
    np.save("run10.npy", counts[:30])
    np.save("run9.npy", counts[30:])
    Path("delays.csv").write_text("file,delay\nD:\\data\\run10.npy,1\nrun9.npy,7\n")
    summary = felsight(
        "xpfs contrast run10.npy run9.npy -o out.h5 --method counts --table delays.csv --group-by delay"
    )
    assert summary["groups"] == [1, 7]
    assert np.ravel(summary["region_kbar"]) == pytest.approx([counts[:30].mean(), counts[30:].mean()])


def test_users_text_stays_text_in_a_spreadsheet():
    write_table(Path("t.csv"), {"ring": ["=1+1", "@a", 'b,"c"'], "error": [-0.5, 1, 2]})
    with Path("t.csv").open() as file:
        assert list(csv.reader(file))[1:] == [["'=1+1", "-0.5"], ["'@a", "1"], ['b,"c"', "2"]]


def test_users_text_stays_text_in_a_page():
    page = Page("<i>")
    page.section("<i>", "<i>")
    page.table(["<i>"], [["<i>"]])
    page.write(Path("p.html"))
    assert "<i>" not in Path("p.html").read_text()
    assert Path("p.html").read_text().count("&lt;i&gt;") == 6
