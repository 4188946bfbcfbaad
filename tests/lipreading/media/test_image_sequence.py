"""Tests of reading a directory of numbered images as a video."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lipreading.api import CubeSettings, Rejected, cube_from_frames, read_cube
from lipreading.errors import InvalidArgumentError
from lipreading.media.image_files import MAX_IMAGE_COUNT, select_numbered_images, validate_image_sequence
from lipreading.storage.base import DirectoryEntry
from lipreading.synthetic.corpus import render_word_frames

UNCROPPED_SETTINGS = CubeSettings(crop="none", frames=3, height=8, width=8)


def create_entries(names):
    return [DirectoryEntry(name, False, "1:1") for name in sorted(names)]


def write_images(directory, images, name_format="{}.png", **options):
    directory.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, 1):
        Image.fromarray(image).save(directory / name_format.format(number), **options)
    return directory


def create_gray_images(image_count, side=16):
    """Return uniform images whose gray level is 10 times their index."""
    return [np.full((side, side), 10 * index % 250, np.uint8) for index in range(image_count)]


@given(
    st.sets(st.integers(0, 2000), min_size=2),
    st.sampled_from(["{}.png", "color_{:03}.jpg", "take2 ({}).JPEG", "{}_640x480.bmp"]),
)
def test_select_numbered_images_sorts_numerically_and_skips_other_files(numbers, name_format):
    expected_names = [name_format.format(number) for number in sorted(numbers)]
    other_names = ["Thumbs.db", "cover1.jpg", "depth_001.png", "depth_002.png", "1.txt"]
    other_names += [f"._{name}" for name in expected_names]
    images = select_numbered_images(create_entries(expected_names + other_names))
    validate_image_sequence(images)
    assert [image.name for image in images] == expected_names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["left1.png", "left2.png", "right1.png", "right2.png"], "two image sequences"),
        (["1.jpg", "1.png", "2.jpg", "2.png"], "two image sequences"),
        (["cam1_1.png", "cam1_2.png", "cam2_1.png", "cam2_2.png"], "two image sequences"),
        (map("{}.png".format, range(MAX_IMAGE_COUNT + 1)), "limit is 100,000"),
    ],
)
def test_validate_image_sequence_rejects_mixed_or_oversized_sequence(names, message):
    with pytest.raises(Rejected, match=message):
        validate_image_sequence(select_numbered_images(create_entries(names)))


def test_read_cube_applies_exif_orientation(tmp_path):
    frames = list(render_word_frames("open", seed=0))[::2]
    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: rotate 90 degrees clockwise.
    cube = read_cube(write_images(tmp_path, map(np.rot90, frames), exif=exif), fps=12.5)
    expected = cube_from_frames(frames, 12.5)
    assert cube.time == expected.time
    assert (cube.pixels == expected.pixels).all()


@pytest.mark.parametrize(
    ("directory_name", "fps", "expected_index"), [("a", None, 10), ("a", 50, 20), ("F01/words/01/01", None, 6)]
)
def test_fps_defaults_to_25_except_for_miracl_paths(tmp_path, directory_name, fps, expected_index):
    directory = write_images(tmp_path / directory_name, create_gray_images(24))
    assert read_cube(directory, 0.4, UNCROPPED_SETTINGS, fps=fps).pixels[1, 0, 0] // 10 == expected_index


@pytest.mark.parametrize("fps", [0, 1001, float("nan"), True, "fast", [25]])
def test_read_cube_raises_when_fps_is_invalid(tmp_path, fps):
    with pytest.raises(InvalidArgumentError, match="Invalid value for fps"):
        read_cube(tmp_path, settings=UNCROPPED_SETTINGS, fps=fps)


def test_read_cube_normalizes_image_size_and_bit_depth(tmp_path):
    write_images(tmp_path, [np.full((16, 16), 100, np.uint8), np.full((18, 17), 100 << 8, np.uint16)])
    assert (read_cube(tmp_path, 0, UNCROPPED_SETTINGS).pixels == 100).all()


def test_invalid_image_is_reported_only_for_windows_that_contain_it(tmp_path):
    write_images(tmp_path, [*create_gray_images(20), np.zeros((16, 40), np.uint8)], "{}.jpg")
    (tmp_path / "11.jpg").write_bytes((tmp_path / "11.jpg").read_bytes()[:-6])
    assert read_cube(tmp_path, 0.08, UNCROPPED_SETTINGS).pixels[1, 0, 0] == 20
    for at, message in [(0.4, "unreadable: 11.jpg is not an image"), (0.8, "21.jpg is 40x16"), (2, "out_of_range")]:
        with pytest.raises(Rejected, match=message):
            read_cube(tmp_path, at, UNCROPPED_SETTINGS)


def test_read_cube_does_not_load_whole_sequence_into_memory(tmp_path):
    write_images(tmp_path, create_gray_images(400, side=256), "{}.bmp")
    tracemalloc.start()
    try:
        read_cube(tmp_path, settings=UNCROPPED_SETTINGS)
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < 400 * 256**2 / 3
    finally:
        tracemalloc.stop()
