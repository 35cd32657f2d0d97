import pytest

from dafa.storage import drafts_of, write_whole


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "new folder" / "scores[1].csv"
    write_whole(path, lambda draft: draft.write_text("old"))

    def fail(draft):
        draft.write_text("half")
        assert draft.suffix == ".csv" and drafts_of(path) == [draft]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_whole(path, fail)
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"
