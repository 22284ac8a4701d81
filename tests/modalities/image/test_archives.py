import gzip
import io
import tarfile
import unicodedata
import zipfile

import pytest

from tests.modalities.image.factories import (
    get_assignments,
    get_skip_reasons,
    make_class_files,
    make_png,
    write_files,
)
from trainshed.common.errors import InputError
from trainshed.datasets import limits

FILES = make_class_files("disc", "é", prefix="pets/") | {
    "__MACOSX/pets/._a.png": b"?",
    "read me.txt": b"?",
}


def write_archive(file, files):
    if file.suffix == ".zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return file
    with tarfile.open(file, "w" if file.suffix == ".tar" else f"w:{file.suffix[1:]}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name if name.startswith("/") else f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_archive_gives_same_snapshot_as_directory(make_snapshot, source, tmp_path, name):
    packed, unpacked = (
        make_snapshot(write_archive(tmp_path / name, FILES), "a"),
        make_snapshot(write_files(source, FILES)),
    )
    assert packed.id == unpacked.id
    assert get_assignments(packed) == get_assignments(unpacked)


def test_macos_zip_preserves_accented_names(make_snapshot, tmp_path):
    # zipfile would set the UTF-8 flag for such names, so patch the bytes afterwards.
    file = write_archive(tmp_path / "a.zip", make_class_files("disc", "XYZ"))
    file.write_bytes(file.read_bytes().replace(b"XYZ", unicodedata.normalize("NFD", "é").encode()))
    assert make_snapshot(file).classes == ("disc", "é")


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_member_paths_outside_archive_are_skipped(make_snapshot, tmp_path, name):
    escapes = {"../disc/up.png": make_png(50), f"{tmp_path}/absolute.png": make_png(51)}
    snapshot = make_snapshot(write_archive(tmp_path / name, make_class_files() | escapes))
    assert get_skip_reasons(snapshot) == dict.fromkeys(escapes, "the path is outside the source")
    assert not (tmp_path / "absolute.png").exists()


def test_tar_follows_hard_links_but_not_symlinks(make_snapshot, source, tmp_path):
    write_files(source, make_class_files())
    (source / "disc/twin.png").hardlink_to(source / "disc/0.png")
    (source / "disc/link.png").symlink_to(
        write_files(tmp_path, {"own.png": make_png(50)}) / "own.png"
    )
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(source, "")
    snapshot = make_snapshot(tmp_path / "a.tar")
    assert get_assignments(snapshot)["disc/twin.png"] == get_assignments(snapshot)["disc/0.png"]
    assert list(get_skip_reasons(snapshot)) == ["disc/link.png"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2"])
def test_truncated_archive_is_rejected(make_snapshot, tmp_path, name):
    file = write_archive(tmp_path / name, FILES)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated or corrupt"):
        make_snapshot(file)


def test_tar_truncated_between_members_is_rejected(make_snapshot, tmp_path):
    file = write_archive(tmp_path / "a.tar", FILES)
    with tarfile.open(file) as archive:
        offset = archive.getmembers()[-4].offset
    file.write_bytes(file.read_bytes()[:offset])
    with pytest.raises(InputError, match="missing end-of-archive marker"):
        make_snapshot(file)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_archive_over_uncompressed_size_limit_is_rejected(
    make_snapshot, tmp_path, monkeypatch, name
):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10**6)
    with pytest.raises(InputError, match="GB uncompressed"):
        make_snapshot(write_archive(tmp_path / name, {"disc/0.png": bytes(10**6 + 1)}))


def test_compressed_tar_checksum_is_verified(make_snapshot, tmp_path):
    packed = gzip.compress(write_archive(tmp_path / "a.tar", FILES).read_bytes(), compresslevel=0)
    write_files(tmp_path, {"a.tar.gz": packed.replace(b"IDAT", b"IDAX", 1)})
    with pytest.raises(InputError, match=r"truncated or corrupt \(CRC"):
        make_snapshot(tmp_path / "a.tar.gz")


def test_multi_member_gzip_tar_is_read_completely(make_snapshot, tmp_path):
    uncompressed = write_archive(tmp_path / "a.tar", FILES).read_bytes()
    write_files(
        tmp_path,
        {"a.tar.gz": gzip.compress(uncompressed[:9000]) + gzip.compress(uncompressed[9000:])},
    )
    assert make_snapshot(tmp_path / "a.tar.gz", "other").id == make_snapshot(tmp_path / "a.tar").id
