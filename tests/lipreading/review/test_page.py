"""Tests of the review page in Chromium, opened from a file URL."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from lipreading.corpus.selection import read_clip_ids
from tests.lipreading.review.helpers import create_clip, read_page_data, write_clips, write_page
from tests.support.commands import INJECTION_LABEL, extract_and_count, read_rows_by_source, write_manifest, write_video
from tests.support.datasets import SMALL_SENTENCE_SETTINGS, SMALL_SETTINGS

GRAY_LEVELS = [20, 70, 120, 170, 220]  # One for each frame of a cube.
CLIPS = [
    *(
        create_clip(
            f"{index}.mp4",
            label="abc"[index % 3],
            split=["train", "val"][index % 2],
            speaker=f"s{index // 150}",
            lip_movement=0.02 + index / 100,
            cube=np.broadcast_to(np.array(GRAY_LEVELS)[:, None, None], SMALL_SETTINGS.shape),
        )
        for index in range(300)
    ),
    create_clip("lost.mp4", reason="missing"),
    create_clip("faceless.mp4", "b", reason="no_face", detail="no face was found"),
]
CLIP_IDS = [clip["clip_id"] for clip in CLIPS]


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    write_page(write_clips(directory / "dataset", CLIPS), directory / "review.html")
    return directory / "review.html"


@pytest.fixture
def tab(browser_context, page_file):
    return open_tab(browser_context, page_file)


def open_tab(context, file):
    tab = context.new_page()
    tab.goto(file.as_uri())
    return tab


def press_keys(tab, keys):
    for key in keys.split():
        tab.keyboard.press(key)


def download_marks(tab):
    with tab.expect_download() as download:
        press_keys(tab, "s")
    return download.value.path()


def download_marked_ids(tab):
    id_list = read_clip_ids(str(download_marks(tab)), "--exclude")
    assert not id_list.invalid_lines
    return id_list.ids


def expect_selected(tab, source):
    expect(tab.locator("#properties")).to_contain_text(f"video{source}")
    expect(tab.locator(".card[aria-selected=true]")).to_be_in_viewport(ratio=1)


def expect_gray_level(tab, selector, level):
    pixel = f"document.querySelector('{selector}').getContext('2d').getImageData(16, 16, 1, 1).data[0]"
    tab.wait_for_function(f"() => Math.abs({pixel} - {level}) < 5")


def test_player_loops_pauses_and_steps_through_frames(tab):
    for level in (GRAY_LEVELS[-1], GRAY_LEVELS[0], GRAY_LEVELS[-1]):
        expect_gray_level(tab, "#card-7 canvas", level)
    tab.locator("#thumbnails canvas").nth(1).click()
    expect_gray_level(tab, "#player", GRAY_LEVELS[1])
    for key, frame_index in [(".", 2), (".", 3), (".", 4), (".", 0), (",", 4)]:
        press_keys(tab, key)
        expect_gray_level(tab, "#player", GRAY_LEVELS[frame_index])
    press_keys(tab, "Space")
    expect_gray_level(tab, "#player", GRAY_LEVELS[0])


def test_grid_navigates_by_keyboard_and_mounts_only_visible_cards(tab):
    column_count = 5
    for keys, source in [
        ("ArrowLeft ArrowRight l", "2.mp4"),
        ("ArrowDown j j j k", f"{2 + 3 * column_count}.mp4"),
        ("End", "faceless.mp4"),
        ("Home PageDown PageDown PageUp", f"{3 * column_count}.mp4"),
    ]:
        press_keys(tab, keys)
        expect_selected(tab, source)
    tab.locator("#grid").evaluate("grid => grid.scrollTop = 30 * 160")
    tab.locator("#card-152").click()
    expect_selected(tab, "152.mp4")
    element_ids = tab.locator(".card").evaluate_all("cards => cards.map(card => card.id)")
    indices = [int(element_id.removeprefix("card-")) for element_id in element_ids]
    assert indices == list(range(indices[0], indices[0] + len(indices)))
    assert len(indices) < 50


def test_filters_combine_and_persist_across_reload(tab):
    position = tab.locator("#position")
    for name, value, expected_count in [("word", "b", 101), ("speaker", "s1", 50), ("split", "val", 25)]:
        tab.select_option(f"[name={name}]", value)
        expect(position).to_have_text(f"1 of {expected_count}")
    press_keys(tab, "ArrowRight")
    tab.wait_for_url(f"**clip={CLIP_IDS[157]}")
    tab.reload()
    expect(position).to_have_text("2 of 25")
    tab.select_option("[name=reason]", "no_face")
    expect(position).to_have_text("0 clips")
    press_keys(tab, "x End . w w")
    expect(tab.locator("#markCount")).to_have_text("0 marked")
    for name, value, source in [("reason", "no_face", "faceless.mp4"), ("issue", "still lips", "0.mp4")]:
        tab.click("#clear")
        tab.select_option(f"[name={name}]", value)
        expect(position).to_have_text("1 of 1")
        expect_selected(tab, source)
    press_keys(tab, "w")
    expect(position).to_have_text("1 of 101")
    press_keys(tab, "w")
    expect(position).to_have_text("1 of 1")


def test_shortcuts_are_disabled_in_search_field(tab):
    press_keys(tab, "/ x Backspace L O S T Enter")
    expect(tab.locator("#position")).to_have_text("1 of 1")
    press_keys(tab, "x")
    assert download_marked_ids(tab) == {CLIP_IDS[300]}


def test_marks_support_toggle_undo_save_and_load(tab, browser, page_file):
    press_keys(tab, "x x x u ArrowRight x ArrowLeft x")
    tab.hover("#card-9")
    tab.click("#card-9 button")
    tab.reload()
    expect(tab.locator(".card.marked")).to_have_count(3)
    assert download_marked_ids(tab) == {CLIP_IDS[0], CLIP_IDS[1], CLIP_IDS[9]}
    with browser.new_context() as other_context:
        other_tab = open_tab(other_context, page_file)
        other_tab.set_input_files("#fileInput", page_file.parent / "dataset" / "_dataset.json")
        expect(other_tab.locator("#warning")).to_have_text("_dataset.json lists no clip id.")
        other_tab.set_input_files("#fileInput", download_marks(tab))
        expect(other_tab.locator("#markCount")).to_have_text("3 marked")
        other_tab.select_option("[name=mark]", "bad")
        expect(other_tab.locator(".card b")).to_have_text(["a", "b", "a"])
    tab.select_option("[name=word]", "c")
    tab.once("dialog", lambda dialog: dialog.accept())
    press_keys(tab, "Shift+X")
    expect(tab.locator("#markCount")).to_have_text("103 marked")
    press_keys(tab, "u")
    expect(tab.locator("#markCount")).to_have_text("3 marked")


def test_marks_use_stable_local_storage_keys(tab, page_file):
    press_keys(tab, "x")
    dataset_key = read_page_data(page_file)["metadata"]["datasetKey"]
    assert tab.evaluate("({ ...localStorage })") == {f"lipreading-review:{dataset_key}:{CLIP_IDS[0]}": "1"}


def test_marks_are_shared_between_pages_of_same_dataset_only(browser_context, tmp_path):
    dataset = write_clips(tmp_path / "dataset", CLIPS[:6])
    page = tmp_path / "review.html"

    def open_review(dataset, *options):
        write_page(dataset, page, *options)
        return open_tab(browser_context, page)

    first_tab = open_review(dataset)
    press_keys(first_tab, "x x")
    write_clips(dataset, CLIPS[6:9])  # Appends to the same dataset.
    second_tab = open_review(dataset, "--words", "b,c")
    expect(second_tab.locator("#markCount")).to_have_text("2 marked, 1 not on this page")
    press_keys(second_tab, "ArrowRight x")
    expect(first_tab.locator("#markCount")).to_have_text("3 marked")
    assert download_marked_ids(second_tab) == set(CLIP_IDS[:3])
    moved_dataset = shutil.move(dataset, tmp_path / "moved")
    recreated_dataset = write_clips(dataset, CLIPS[:6])
    for other_dataset in (moved_dataset, recreated_dataset):
        expect(open_review(other_dataset).locator("#markCount")).to_have_text("0 marked")


def test_page_warns_and_saves_marks_when_local_storage_is_blocked(browser_context, page_file):
    script = "Object.defineProperty(window, 'localStorage', {get() { throw new Error('blocked') }})"
    browser_context.add_init_script(script)
    tab = open_tab(browser_context, page_file)
    expect(tab.locator("#warning")).to_contain_text("cannot store your marks")
    press_keys(tab, "x")
    assert download_marked_ids(tab) == {CLIP_IDS[0]}


def test_page_renders_markup_in_labels_and_paths_as_text(browser_context, tmp_path):
    texts = [
        INJECTION_LABEL,
        '<!--<script>"><img src=x onerror=alert(1)>',
        "$sprites $data ${style}",
        "__proto__",
        "да\u2028&lt;",
    ]
    clips = [create_clip(text, text, speaker=text, lip_movement=0.1 + index) for index, text in enumerate(texts)]
    clips.append(create_clip("lost", reason="missing", detail=texts[1]))
    dataset_name = f"<b>$sprites\n{CLIP_IDS[5]}\u2028{CLIP_IDS[6]}"
    write_page(write_clips(tmp_path / dataset_name, clips), tmp_path / "review.html")
    tab = open_tab(browser_context, tmp_path / "review.html")
    assert tab.locator(".card b").all_text_contents() == [*texts, "a"]
    assert tab.locator("h1, .reject").all_text_contents() == [dataset_name, texts[1]]
    for text in texts:
        tab.select_option("[name=word]", text)
        assert tab.locator("#properties dd").all_text_contents().count(text) == 2
    expect(tab.locator("img, h1 b")).to_have_count(0)
    press_keys(tab, "x")
    assert download_marked_ids(tab) == {clips[4]["clip_id"]}


def test_page_shows_last_frame_of_sentence_and_filters_sentences_by_word(browser_context, tmp_path):
    def create_sentence(label, frame_count, lip_movement):
        cube = np.zeros((frame_count, 32, 32))
        cube[-1] = 200
        return create_clip(label, label, cube=cube, frames=frame_count, lip_movement=lip_movement)

    clips = [
        create_sentence("set red at red", 301, 0.1),
        create_sentence("set blue", 30, 0.2),
        create_sentence("reddish", 2, 0.3),
    ]
    page = tmp_path / "review.html"
    write_page(write_clips(tmp_path / "dataset", clips, SMALL_SENTENCE_SETTINGS), page, "--words", "red,blue")
    tab = open_tab(browser_context, page)
    expect(tab.locator("[name=word] option")).to_have_text(["any", "at (1)", "blue (1)", "red (1)", "set (2)"])
    tab.locator("#thumbnails canvas").first.click()
    press_keys(tab, ",")
    expect_gray_level(tab, "#player", 200)
    tab.select_option("[name=word]", "blue")
    expect(tab.locator(".card b")).to_have_text(["set blue"])


def test_extract_excludes_saved_marks_and_next_save_does_not_undo_readmit(browser_context, tmp_path):
    rows = [(write_video(tmp_path / f"{word}.mp4", word).name, word, "train", 0.5, 0.7) for word in ("open", "up")]
    manifest = write_manifest(tmp_path / "clips.csv", [*rows, ("absent.mp4", "up", "train")])
    dataset = tmp_path / "dataset"
    page = tmp_path / "review.html"
    assert extract_and_count(manifest, dataset) == (2, 1, 0)
    write_page(dataset, page)
    unmarked_source = read_page_data(page)["clips"][1]["source"]
    tab = open_tab(browser_context, page)
    press_keys(tab, "x End x")
    exclude_file = download_marks(tab)
    extract_and_count(manifest, dataset, "--exclude", exclude_file)
    assert list(read_rows_by_source(dataset)) == [unmarked_source]
    assert not read_rows_by_source(dataset, "rejects")
    write_page(dataset, page)
    tab.reload()
    expect(tab.locator("#markCount")).to_have_text("0 marked")
    tab.set_input_files("#fileInput", exclude_file)
    expect(tab.locator("#warning")).to_have_text("Skipped the ids that are already excluded: 2.")
    expect(tab.locator("#markCount")).to_have_text("0 marked")

    extract_and_count(manifest, dataset, "--readmit", exclude_file)
    write_page(dataset, tmp_path / "new.html")
    new_tab = open_tab(browser_context, tmp_path / "new.html")
    press_keys(new_tab, "End x")
    expected_ids = {read_rows_by_source(dataset, "rejects")["absent.mp4"]["clip_id"]}
    assert download_marked_ids(new_tab) == expected_ids
    tab.reload()  # This page still lists the clip as excluded, and must not delete its new mark.
    assert download_marked_ids(tab) == expected_ids


def test_load_reads_same_ids_as_exclude_option(tab, tmp_path):
    marks_file = tmp_path / "marks.txt"
    marks_file.write_text("{},{} {} # {}\n{},videos/{}.mp4\n# {}\n".format(*CLIP_IDS))
    tab.set_input_files("#fileInput", marks_file)
    expect(tab.locator("#markCount")).to_have_text("4 marked")
    assert download_marked_ids(tab) == read_clip_ids(str(marks_file), "--exclude").ids


def test_marks_of_absent_clips_can_be_cleared_and_restored(tab, tmp_path):
    marks_file = tmp_path / "marks.txt"
    marks_file.write_text(f"{CLIP_IDS[0]}\n{'f' * 32}\n")
    expect(tab.locator("#unmarkAbsent")).to_be_hidden()
    tab.set_input_files("#fileInput", marks_file)
    tab.click("#unmarkAbsent")
    assert download_marked_ids(tab) == {CLIP_IDS[0]}
    press_keys(tab, "u")
    expect(tab.locator("#markCount")).to_have_text("2 marked, 1 not on this page")


# The narrow grid is less than two rows high, so at some scroll offsets no row is fully visible.
@pytest.mark.parametrize(("width", "visible_ratio"), [(1280, 1), (390, 0.5)])
def test_x_marks_visible_clip_after_scrolling(tab, width, visible_ratio):
    tab.set_viewport_size({"width": width, "height": 720})
    tab.hover("#card-0")
    for distance, expected_count in [(3000, 1), (-1500, 2)]:
        previous_position = tab.locator("#position").text_content()
        tab.mouse.wheel(0, distance)
        expect(tab.locator("#position")).not_to_have_text(previous_position)
        selected_card = tab.locator(".card[aria-selected=true]")
        expect(selected_card).to_be_in_viewport(ratio=visible_ratio)
        index = int(selected_card.get_attribute("id").removeprefix("card-"))
        press_keys(tab, "x")
        marked_ids = download_marked_ids(tab)
        assert CLIP_IDS[index] in marked_ids
        assert len(marked_ids) == expected_count


def test_resize_keeps_selected_clip_visible(tab):
    press_keys(tab, "PageDown PageDown")
    tab.set_viewport_size({"width": 500, "height": 800})
    expect_selected(tab, "30.mp4")


def test_focused_menu_passes_characters_to_shortcuts_and_keeps_arrow_keys(browser_context, tmp_path):
    clips = [create_clip(f"{label}.mp4", label, lip_movement=index + 1.0) for index, label in enumerate("abx")]
    write_page(write_clips(tmp_path / "dataset", clips), tmp_path / "review.html")
    tab = open_tab(browser_context, tmp_path / "review.html")
    menu = tab.locator("[name=word]")
    menu.focus()
    press_keys(tab, "b x")
    expect(menu).to_have_value("")
    assert download_marked_ids(tab) == {clips[0]["clip_id"]}
    menu.focus()
    press_keys(tab, "ArrowDown ArrowDown")
    expect(menu).to_have_value("b")
    menu.click()
    press_keys(tab, "x Enter")  # An open menu keeps its type-ahead.
    expect(menu).to_have_value("x")
    expect(tab.locator("#markCount")).to_have_text("1 marked")


def test_page_shows_paused_state_and_frame_number(tab):
    status = tab.locator("#pauseStatus")
    expect(status).to_be_hidden()
    press_keys(tab, "Space")
    expect(status).to_contain_text("Paused")
    tab.get_by_role("button", name="Play").click()
    expect(status).to_be_hidden()
    tab.locator("#thumbnails canvas").nth(1).click()
    expect(status).to_have_text("Paused at frame 2 of 5")
    press_keys(tab, ".")
    expect(status).to_have_text("Paused at frame 3 of 5")


@pytest.mark.parametrize("width", [1280, 759, 390])
def test_page_shows_instructions_and_clip_details(tab, width):
    tab.set_viewport_size({"width": width, "height": 800})
    tab.click("#card-1")
    expect_selected(tab, "1.mp4")
    expect(tab.locator("#instructions")).to_contain_text("--exclude dataset-exclude.txt")
    for selector in ("#instructions", "#save", "#pause", "#player", "#properties"):
        expect(tab.locator(selector)).to_be_in_viewport(ratio=0.99)
    assert tab.evaluate("document.documentElement.scrollWidth") == width
