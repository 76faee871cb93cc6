import pytest

from woodlot.data.inputs import conform
from woodlot.errors import InputError
from woodlot.schemas.columns import Column

NOTE = [Column("note", "category")]


def test_a_quote_escaped_with_a_backslash_is_refused_and_not_misread(tmp_path):
    (tmp_path / "a.csv").write_text('n,note\n1,plain\n2,"said \\"hi\\" twice"\n')
    with pytest.raises(InputError, match="line 3: a quote within a quoted cell"):
        conform(tmp_path / "a.csv", NOTE)


def test_backslashes_in_well_formed_cells_are_kept(tmp_path):
    (tmp_path / "a.csv").write_text('note,n\n"C:\\dir\\",1\n"a\\""b",2\n')
    assert conform(tmp_path / "a.csv", NOTE)["note"].to_pylist() == ["C:\\dir\\", 'a\\"b']
