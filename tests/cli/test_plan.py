import csv
import io

import pytest

from insitu.cli.main import main

PLAIN = "id,lower,upper,size\na,0,2,1024\nb,1,4,1024\nc,3,5,3072\n"
# The peak is 4, but no plan is smaller than 5.
TIGHT = "id,lower,upper,size,alignment\na,1,2,3,3\nb,1,2,1,2\nc,2,3,3,3\n"


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *options):
        source, target = tmp_path / "in.csv", tmp_path / "out.csv"
        source.write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["plan", str(source), "-o", str(target), *options])
        return status, target.read_text() if target.exists() else None, capsys.readouterr().err

    return run


def test_offsets_are_added(run):
    status, text, said = run(PLAIN)
    assert (status, said) == (0, "3 buffers in 4096 bytes; proved the smallest\n")
    assert text == "id,lower,upper,size,offset\na,0,2,1024,1024\nb,1,4,1024,0\nc,3,5,3072,1024\n"


@pytest.mark.parametrize(
    ("content", "delimiter"),
    [
        ("\ufeff" + PLAIN.replace("\n", "\r\n"), ","),
        (PLAIN.replace("\n", "\r"), ","),
        (PLAIN.replace("1024", "1.0240E+03").replace(",0,", ",0E+00,"), ","),
        ("sep=;\n" + PLAIN.replace(",", ";"), ";"),
        (PLAIN.replace(",", "\t").encode("utf-16"), "\t"),
        ('"Buffers, by size",,,\n,,,\n' + PLAIN.replace("\n", "\n\n,,,\n"), ","),
        (',Size, UPPER ,Id,Lower,\n,1 024,2.0,a,0,\n,0x400,4,"b",1\n,3072,5,c,3,\n', ","),
    ],
)
def test_files_as_spreadsheets_save_them(run, content, delimiter):
    rows = list(csv.reader(io.StringIO(run(content)[1]), delimiter=delimiter))
    assert [row[-1] for row in rows] == ["offset", "1024", "0", "1024"]


def test_other_columns_are_kept_and_old_offsets_replaced(run):
    text = run('offset,id,lower,upper,size,note\n7,a,0,1,8,"x, y"\n')[1]
    assert text == 'id,lower,upper,size,note,offset\na,0,1,8,"x, y",0\n'


def test_a_row_of_totals_is_no_buffer(run):
    status, text, said = run(PLAIN + "Total,4,11,5120\n")
    assert (status, text) == (1, None)
    assert "line 5: this looks like a row of totals" in said
    assert run(PLAIN + "sum,4,11,64\n")[0] == 0


def test_a_capacity_is_met_or_refused(run):
    status, text, said = run(TIGHT, "--capacity", "4")
    assert (status, text) == (1, None)
    assert "no plan fits in 4 bytes, and that is proved: at least 5 are needed" in said
    for budget in ("--steps", "--time-limit"):
        status, text, said = run(TIGHT, "--capacity", "4", budget, "0")
        assert (status, text) == (1, None)
        assert "it is not proved that none does: the lower bound is 4" in said
    assert run(TIGHT, "--capacity", "5")[0] == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "missing: id, lower, upper, size"),
        ("id;lower;upper\n", "missing: size"),
        ("id,lower,upper,size,Size\n", "two columns named size"),
        (b"PK\x03\x04", "save it as CSV"),
        (PLAIN + "a,0,1,1\n", "line 5: id 'a' is also on line 2"),
        (PLAIN + ",0,1,1\n", "id is empty"),
        (PLAIN + "d,2,1,1\n", "upper is 1, which is before lower, 2"),
        (PLAIN + "d,0,1,-1\n", "which is negative"),
        (PLAIN + "d,0,1\n", "size is empty"),
        (PLAIN + "d,0,1,1,024\n", "the row has 5 cells, and the header 4"),
        (PLAIN + "d,0,1,1.000\n", "may be thousands or a fraction"),
        (PLAIN + "d,0,1,1.05E+06\n", "write a whole number"),
        (TIGHT + "e,0,1,1,0\n", "alignment is 0"),
    ],
)
def test_faults_are_named(run, content, message):
    status, text, said = run(content)
    assert (status, text) == (1, None)
    assert message in said
