import pytest

from pydet import InputError
from pydet.media.folders import files_in

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listing(folder, recursive=False):
    return [path.relative_to(folder).as_posix() for path in files_in(folder, recursive)]


def test_videos_are_listed_among_the_pictures_and_labels_need_no_mention(tmp_path):
    fill(tmp_path, "c.JPG", "b.mp4", "a.png", "a.txt", "a.xml", "._a.png", ".cache/x.png", "phone.heic")
    assert listing(tmp_path) == ["a.png", "b.mp4", "c.JPG", "phone.heic"]


def test_one_warning_names_all_that_is_skipped(tmp_path):
    fill(tmp_path, "a.png", "b.CR2", "inner.jpg/c.png")
    with pytest.warns(UserWarning, match=r"inner\.jpg \(.*--recursive.*\); b\.CR2 \(not a supp") as said:
        assert listing(tmp_path) == ["a.png"]
    assert len(said) == 1
    (tmp_path / "a.png").unlink()
    with pytest.raises(InputError, match=r"no pictures.*--recursive"):
        listing(tmp_path)


def test_a_linked_folder_is_searched_once(tmp_path):
    fill(tmp_path, "photos/a.png", "elsewhere/b.png")
    (tmp_path / "photos/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "photos")
    assert listing(tmp_path / "photos", recursive=True) == ["a.png", "link/b.png"]
