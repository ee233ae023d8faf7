import csv
import io
import json
import shutil
import tarfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import capsight, sample_photo

CAPTIONS = {"a.jpg": ['A "big" dog, running.', "Ein Hund; groß"], "b.jpg": ["A cat | asleep"]}
PAIRS = [(name, text) for name, texts in CAPTIONS.items() for text in texts]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "Images").mkdir()
    for variant, name in enumerate(CAPTIONS):
        sample_photo(variant=variant).save(tmp_path / "Images" / name)
    return tmp_path


def records(*arguments):
    return capsight("data", *arguments, "--records").ok().rows()


def read(root, *flags):
    name_of = {path.read_bytes(): path.name for path in root.glob("Images/*.jpg")}
    return {name_of[Path(r["path"]).read_bytes()]: r["captions"] for r in records(root, *flags)}


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def karpathy(root):
    images = [
        {
            "filepath": "Images",
            "filename": n,
            "split": "restval",
            "sentences": [{"raw": t} for t in ts],
        }
        for n, ts in CAPTIONS.items()
    ]
    (root / "dataset_coco.json").write_text(json.dumps({"images": images}))


def kaggle(root):
    (root / "captions.txt").write_text(as_csv([("image", "caption"), *PAIRS]))
    (root / "readme.txt").write_text('Photos, with "captions.\n')


def unquoted(root):
    (root / "captions.txt").write_text("".join(f"{name},{text}\n" for name, text in PAIRS))


def flickr30k(root):
    lines = ["image_name| comment_number| comment", *(f"{n}| 0| {t}" for n, t in PAIRS)]
    lines[1] = lines[1].replace("0| ", "0   ")
    (root / "results.csv").write_text("\n".join(lines))


def resaved_tokens(root):
    rows = [(text, f"{name}#0", "") for name, text in PAIRS]
    (root / "Flickr8k.token.txt").write_text(as_csv(rows, quoting=csv.QUOTE_ALL))


def metadata(root):
    rows = [{"file_name": n, "text": ts if len(ts) > 1 else ts[0]} for n, ts in CAPTIONS.items()]
    (root / "Images/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))


def parquet(root):
    images = [{"bytes": (root / "Images" / n).read_bytes(), "path": None} for n in CAPTIONS]
    table = pyarrow.table({"image": images, "text": list(CAPTIONS.values())})
    pyarrow.parquet.write_table(table, root / "train-00000-of-00001.parquet")


def sidecars(root):
    for (name, texts), suffix in zip(CAPTIONS.items(), (".txt", ".caption"), strict=True):
        (root / "Images" / name).with_suffix(suffix).write_text("\n".join(texts))


def webdataset(root):
    sidecars(root)
    with tarfile.open(root / "00000.tar", "w") as tar:
        for file in sorted((root / "Images").iterdir()):
            tar.add(file, f"../{file.name}")
            if file.suffix != ".jpg":
                file.unlink()


def xlsx(root):
    book = openpyxl.Workbook()
    for row in [["Our photos"], [], ["No", "Photo", "Caption 1", "Caption 2"]]:
        book.active.append(row)
    for number, (name, texts) in enumerate(CAPTIONS.items()):
        book.active.append([number, name, *texts])
    book.save(root / "list.xlsx")


def other_headers(root):
    (root / "liste.csv").write_text(as_csv([("Bild", "Beschreibung"), *PAIRS], delimiter=";"))


def blip(root):
    rows = [{"image": f"Images/{name}", "caption": text, "image_id": "x"} for name, text in PAIRS]
    (root / "captions.json").write_text(json.dumps(rows, indent=2))
    (root / "dataset_infos.json").write_text('{"default": {"description": "Some photos"}}')


def wrapped_json(root):
    rows = [{"file": name, "sentences": [{"raw": t} for t in ts]} for name, ts in CAPTIONS.items()]
    (root / "pets.json").write_text(json.dumps({"version": 1, "data": rows}))


def json_lines_as_json(root):
    metadata(root)
    (root / "Images/metadata.jsonl").rename(root / "captions.json")


def json_as_json_lines(root):
    blip(root)
    (root / "captions.json").rename(root / "captions.jsonl")


def kohya(root):
    rows = {Path(name).stem: {"caption": ts, "tags": "a pet, b"} for name, ts in CAPTIONS.items()}
    (root / "meta_cap.json").write_text(json.dumps(rows))


def captions_by_name(root):
    (root / "captions.json").write_text(json.dumps(CAPTIONS))


def deep_metadata(root):
    metadata(root)
    (root / "data/train").mkdir(parents=True)
    (root / "Images/metadata.jsonl").rename(root / "data/train/metadata.jsonl")
    (root / "README.txt").write_text("Some photos.")
    (root / "dataset_info.json").write_text('{"features": {"caption": {"dtype": "string"}}}')


def hub_shards(root):
    (root / "data").mkdir()
    for number, (name, mark) in enumerate(zip(CAPTIONS, ("9f3c1a2b", "e0d47c11"), strict=True)):
        image = {"bytes": (root / "Images" / name).read_bytes(), "path": name}
        structs = [{"text": text, "language": "en"} for text in CAPTIONS[name]]
        table = pyarrow.table({"image": [image], "captions": [structs]})
        pyarrow.parquet.write_table(
            table, root / f"data/train-0000{number}-of-00002-{mark}.parquet"
        )


def img2dataset_index(root):
    urls = [f"https://example.org/{name}" for name in reversed(CAPTIONS)]
    table = pyarrow.table({"url": urls, "caption": ["Not this", "one"], "status": ["success"] * 2})
    for name in ("00000.parquet", "input.parquet"):
        pyarrow.parquet.write_table(table, root / name)
    (root / "00000_stats.json").write_text('{"count": 2, "status_dict": {"success": 2}}')


def img2dataset_tar(root):
    webdataset(root)
    img2dataset_index(root)


def img2dataset_folder(root):
    sidecars(root)
    img2dataset_index(root)


def links(root):
    rows = [(f"https://example.org/{name}", text) for name, text in PAIRS]
    (root / "t.csv").write_text(as_csv([("url", "caption"), *rows]))


@pytest.mark.parametrize(
    "make",
    [
        karpathy,
        kaggle,
        unquoted,
        flickr30k,
        resaved_tokens,
        metadata,
        parquet,
        sidecars,
        webdataset,
        xlsx,
        other_headers,
        blip,
        wrapped_json,
        json_lines_as_json,
        json_as_json_lines,
        kohya,
        captions_by_name,
        deep_metadata,
        hub_shards,
        img2dataset_tar,
        img2dataset_folder,
        links,
    ],
)
def test_each_layout_is_recognised_with_no_flags(root, make):
    make(root)
    assert read(root) == CAPTIONS


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(",;\t|"),
    st.sampled_from([("image", "caption"), (" File Name ", "TEXT"), ("imagePath", "Alt-Text")]),
    st.sampled_from([[], [("Captions, 2024",), ()], [("Photo list", ""), ("", "")]]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.booleans(),
)
def test_a_table_reads_the_same_however_it_was_saved(root, sep, header, title, end, encoding, swap):
    rows = [row[::-1] if swap else row for row in (header, PAIRS[0], ("", ""), (), *PAIRS[1:])]
    (root / "t.csv").write_bytes(
        as_csv([*title, *rows], delimiter=sep, lineterminator=end).encode(encoding)
    )
    assert read(root) == CAPTIONS


def test_doubt_names_the_candidates_and_the_flag(root):
    (root / "t.csv").write_text("image,caption,description\na.jpg,One dog,Two dogs\n")
    capsight("data", root).refused("caption or description", "--caption-column")
    assert read(root, "--caption-column", "Description") == {"a.jpg": ["Two dogs"]}
    capsight("data", root, "--caption-column", "x").refused("no column x")


def test_a_name_is_found_however_its_accents_are_stored(root):
    (root / "Images/a.jpg").rename(root / "Images/cafe\u0301 1.jpg")
    (root / "t.csv").write_text("image,caption\ncaf\xe9\xa01.jpg,A cup\n", encoding="utf-8")
    assert list(read(root).values()) == [["A cup"]]


def test_an_open_quotation_mark_swallows_no_rows(root):
    (root / "t.csv").write_text('image,caption\na.jpg,"A dog\nb.jpg,A cat\n')
    capsight("data", root).refused("t.csv", "quotation mark")
    (root / "t.csv").write_text('image\tcaption\na.jpg\t"A dog\nb.jpg\tA cat"\n')
    assert read(root) == {"a.jpg": ['"A dog'], "b.jpg": ['A cat"']}


def test_a_split_column_is_honoured_and_a_leak_is_named(root):
    shutil.copy(root / "Images/a.jpg", root / "Images/c.jpg")
    rows = "image,caption,Split\na.jpg,x,Train\nb.jpg,y,dev\nc.jpg,z,test\n"
    (root / "t.csv").write_text(rows)
    assert [row["split"] for row in records(root)] == ["train", "val", "test"]
    assert "The same photo is in two splits" in capsight("data", root).err
    (root / "t.csv").write_text(rows.replace("dev", "maybe"))
    capsight("data", root).refused("'maybe'")


def test_a_group_stays_in_one_split(root):
    for number in range(60):
        (root / f"Images/{number}.jpg").write_text(str(number))
    rows = [(f"{number}.jpg", "A scan", number // 6) for number in range(60)]
    (root / "t.csv").write_text(as_csv([("image", "caption", "Patient ID"), *rows]))
    held = [int(Path(row["path"]).stem) // 6 for row in records(root) if row["split"] == "val"]
    assert held == [held[0]] * 6


@pytest.mark.parametrize(
    "pairs",
    [
        {f"2024-05-01 12.30.0{n}.jpg": f"2024-05-01 12.30.0{n}.txt" for n in range(4)},
        {"v1.0/a.jpg": "v1.0/a.txt", "a.1.jpg": "a.1.jpg.txt", "a.jpg": "a.TXT", "a.2.jpg": None},
        {"a.rgb.jpg": "a.caption.txt", "b.left.jpg": "b.txt", "b.right.jpg": "b.txt"},
        {"a.jpg": "a.txt", "a.mask.png": None},
    ],
)
def test_each_photo_in_a_tar_gets_its_own_text(tmp_path, pairs):
    with tarfile.open(tmp_path / "photos.tar", "w") as tar:
        for name in filter(None, [*pairs.values(), *pairs]):
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    found = {Path(row["path"]).read_text(): row["captions"] for row in records(tmp_path)}
    assert found == {photo: [text] for photo, text in pairs.items() if text}
