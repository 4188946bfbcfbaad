// Renders the grid and the detail panel, and defines the actions on clips. Clip data is inserted only as textContent.
const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const { metadata, clips } = JSON.parse(ui.data.textContent);
ui.data.remove();

const STORAGE_WARNING = "This browser cannot store your marks. Save them before you close or reload the page.";
const EXCLUDE_FILENAME = `${metadata.name}-exclude.txt`;
const LABELS_FILENAME = `${metadata.name}-labels.csv`;
const MAX_THUMBNAIL_COUNT = 18;
const URL_UPDATE_DELAY_MS = 150;

const clipsById = new Map(clips.map((clip) => [clip.clip_id, clip]));
const excludedIds = new Set(metadata.excludedIds);
const showStorageWarning = () => showWarnings(STORAGE_WARNING);
const marks = new MarkStore(metadata.datasetKey, renderMarks, showStorageWarning);
const corrections = new CorrectionStore(metadata.datasetKey, metadata.commitCount, renderLabels, showStorageWarning);
const filters = new FilterForm(ui.filters, clips, metadata.hasSentences, isMarked, isCorrected);
const player = new SpritePlayer(metadata.fps, (kind, clip) => document.getElementById(`${kind}-${clip.clip_id}`));
const undoStack = []; // Each entry has the id of a changed clip, and a function that reverts the change.
const grid = new VirtualGrid(ui.grid, {
  createCard,
  disposeCard: (card) => player.detachCanvas(card.firstChild),
  onScroll: moveSelectionIntoView,
  onResize: () => grid.scrollToIndex(selectedIndex),
});

let filteredClips = [];
let selectedIndex = 0; // An index into `filteredClips`.
let savedViewState = null; // The state that the W key restores.
let editedClip = null; // The clip whose label is in the input. The selection can change during an edit.
let urlUpdateTimer;

function isMarked(clip) {
  return marks.ids.has(clip.clip_id);
}

function isCorrected(clip) {
  return corrections.isCorrected(clip);
}

function getSelectedClip() {
  return filteredClips[selectedIndex];
}

function formatCount(count) {
  return count.toLocaleString("en");
}

function createElement(tagName, textContent = "", className = "") {
  return Object.assign(document.createElement(tagName), { textContent, className });
}

function showWarnings(...messages) {
  ui.warning.textContent = [...metadata.warnings, ...messages].join("\n");
}

// Grid

function createCard(index) {
  const clip = filteredClips[index];
  const preview = clip.sprite ? createElement("canvas") : createElement("div", clip.detail, "reject");
  const issueText = clip.reason ?? Object.values(clip.issues).join(" · ");
  const caption = issueText
    ? createElement("small", issueText, "issue")
    : createElement("small", [clip.speaker, clip.split].filter(Boolean).join(" · "));
  const markButton = Object.assign(createElement("button", "bad"), { tabIndex: -1 });
  const card = createElement("div", "", "card");
  Object.assign(card, { id: `card-${index}`, role: "option" });
  card.append(preview, createElement("b"), caption, markButton);
  card.onclick = ({ target }) => {
    selectClip(index);
    if (target === markButton) toggleMarks([clip]);
    ui.grid.focus();
  };
  if (clip.sprite) player.attachCanvas(preview, clip);
  updateCard(card, index);
  return card;
}

function updateCard(card, index) {
  const clip = filteredClips[index];
  card.title = corrections.getLabel(clip) ?? "";
  card.querySelector("b").textContent = card.title;
  card.classList.toggle("marked", isMarked(clip));
  card.classList.toggle("corrected", isCorrected(clip));
  card.ariaSelected = index === selectedIndex;
}

function applyFilters(selectedClipId) {
  filters.highlightActiveFields();
  filteredClips = filters.getMatchingClips();
  grid.reset(filteredClips.length);
  selectClip(filteredClips.indexOf(clipsById.get(selectedClipId)), { alignToTop: true });
}

function selectClip(index, { alignToTop = false } = {}) {
  selectedIndex = Math.max(Math.min(index, filteredClips.length - 1), 0);
  grid.scrollToIndex(selectedIndex, alignToTop);
  renderSelection();
}

// The selection follows the scroll position, so that no key acts on a clip that is off screen.
function moveSelectionIntoView() {
  const visibleIndex = grid.getNearestVisibleIndex(selectedIndex);
  if (visibleIndex === selectedIndex) return;
  selectedIndex = visibleIndex;
  renderSelection();
}

function renderSelection() {
  const clipCount = filteredClips.length;
  grid.cardsByIndex.forEach(updateCard);
  ui.grid.setAttribute("aria-activedescendant", `card-${selectedIndex}`);
  ui.position.value = clipCount ? `${formatCount(selectedIndex + 1)} of ${formatCount(clipCount)}` : "0 clips";
  renderDetail(getSelectedClip());
  renderPlayback();
  scheduleUrlUpdate();
}

// View state: the filters and the selected clip

function getViewState() {
  return { ...filters.values, clip: getSelectedClip()?.clip_id ?? "" };
}

function setViewState({ clip, ...filterValues }) {
  filters.values = filterValues;
  applyFilters(clip);
}

// The URL fragment preserves the state across a reload. Updates are debounced, because browsers throttle them.
function scheduleUrlUpdate() {
  clearTimeout(urlUpdateTimer);
  const updateUrl = () => history.replaceState(null, "", `#${new URLSearchParams(getViewState())}`);
  urlUpdateTimer = setTimeout(updateUrl, URL_UPDATE_DELAY_MS);
}

// Filters by the label of the selected clip, or restores the previous state.
function toggleLabelFilter() {
  if (savedViewState) {
    setViewState(savedViewState);
    savedViewState = null;
    return;
  }
  const clip = getSelectedClip();
  savedViewState = getViewState();
  setViewState({ [metadata.hasSentences ? "search" : "word"]: clip?.label, clip: clip?.clip_id });
}

// Detail panel

function renderDetail(clip) {
  for (const canvas of ui.detail.querySelectorAll("canvas")) player.detachCanvas(canvas);
  player.selectClip(clip);
  ui.detail.hidden = !clip;
  if (!clip) return;
  ui.detail.classList.toggle("marked", isMarked(clip));
  ui.player.hidden = !clip.sprite;
  ui.thumbnails.hidden = !clip.sprite;
  if (clip.sprite) renderFrames(clip);
  renderLabelAndProperties(clip);
}

function renderLabelAndProperties(clip) {
  const isEditable = metadata.isLabeled && Boolean(clip.sprite);
  ui.label.textContent = corrections.getLabel(clip);
  ui.label.hidden = isEditable;
  ui.labelInput.hidden = !isEditable;
  if (document.activeElement !== ui.labelInput) {
    editedClip = clip;
    ui.labelInput.value = ui.label.textContent;
  }
  ui.detail.classList.toggle("corrected", isCorrected(clip));
  const issues = clip.reason
    ? { rejected: `${clip.reason}: ${clip.detail}` }
    : { issues: Object.values(clip.issues).join("; ") };
  ui.properties.replaceChildren(...createDefinitions(issues, "issue"), ...createDefinitions(formatProperties(clip)));
}

// Returns a <dt> and a <dd> for each nonempty value of `properties`.
function createDefinitions(properties, className) {
  return Object.entries(properties)
    .filter(([, text]) => text)
    .flatMap(([name, text]) => [createElement("dt", name), createElement("dd", text, className)]);
}

function formatProperties(clip) {
  const times = clip.start == null ? [clip.time] : [clip.start, clip.end];
  const timeText = times.flatMap((time) => time?.toFixed(2) ?? []).join(" to ");
  return {
    "stored label": isCorrected(clip) && clip.label,
    video: clip.source,
    time: timeText && `${timeText} s`,
    speaker: clip.speaker,
    split: clip.split,
    "label probability": clip.label_probability != null && `${(100 * clip.label_probability).toFixed(1)}%`,
    alignment: clip.confidence?.toFixed(2),
    "lip movement": clip.lip_movement?.toFixed(3),
    id: clip.clip_id,
  };
}

function renderFrames(clip) {
  const { frameCount, width, height } = clip.sprite;
  const thumbnailCount = Math.min(frameCount, MAX_THUMBNAIL_COUNT);
  const thumbnails = Array.from({ length: thumbnailCount }, (_, index) => {
    const frameIndex = Math.floor((index * frameCount) / thumbnailCount);
    const canvas = Object.assign(createElement("canvas"), { width, height });
    canvas.onclick = () => {
      player.pauseAt(frameIndex);
      renderPlayback();
    };
    player.attachCanvas(canvas, clip, frameIndex);
    return canvas;
  });
  ui.thumbnails.replaceChildren(...thumbnails);
  player.attachCanvas(ui.player, clip);
}

function stepSelectedClip(offset) {
  const sprite = getSelectedClip()?.sprite;
  if (sprite) player.stepFrame(sprite, offset);
  renderPlayback();
}

function togglePlayback() {
  player.isPaused = !player.isPaused;
  renderPlayback();
}

function renderPlayback() {
  const sprite = getSelectedClip()?.sprite;
  const frameText = sprite ? ` at frame ${player.getFrameIndex(sprite) + 1} of ${sprite.frameCount}` : "";
  ui.pauseStatus.value = player.isPaused ? `Paused${frameText}` : "";
  ui.pause.textContent = player.isPaused ? "Play" : "Pause";
}

function toggleSound() {
  if (!metadata.hasAudio) return;
  player.isMuted = !player.isMuted;
  ui.sound.ariaPressed = !player.isMuted;
}

function updateSpeed() {
  player.speed = Number(ui.speed.value);
}

// Marks

function listAbsentMarks() {
  return [...marks.ids].filter((id) => !clipsById.has(id));
}

function renderMarks() {
  grid.cardsByIndex.forEach(updateCard);
  ui.detail.classList.toggle("marked", filteredClips.length > 0 && isMarked(getSelectedClip()));
  const absentCount = listAbsentMarks().length;
  const absentText = absentCount ? `, ${formatCount(absentCount)} not on this page` : "";
  ui.markCount.value = `${formatCount(marks.ids.size)} marked${absentText}`;
  ui.unmarkAbsent.hidden = !absentCount;
  ui.save.disabled = !marks.ids.size;
}

function setMarks(ids, shouldMark) {
  const changedIds = marks.setMarked(ids, shouldMark);
  if (changedIds.length) undoStack.push({ id: changedIds[0], revert: () => marks.setMarked(changedIds, !shouldMark) });
}

// Marks all `targetClips`, or unmarks them if all are already marked.
function toggleMarks(targetClips) {
  const ids = targetClips.map((clip) => clip.clip_id);
  setMarks(ids, !targetClips.every(isMarked));
}

function toggleMarkAndAdvance() {
  moveSelectionIntoView(); // The scroll event may still be pending.
  toggleMarks(filteredClips.slice(selectedIndex, selectedIndex + 1));
  selectClip(selectedIndex + 1);
}

function toggleAllMarks() {
  const action = filteredClips.every(isMarked) ? "Unmark" : "Mark";
  if (confirm(`${action} all ${formatCount(filteredClips.length)} clips that match the filters?`)) {
    toggleMarks(filteredClips);
  }
}

function undoChange() {
  const { id, revert } = undoStack.pop() ?? {};
  revert?.();
  const index = filteredClips.indexOf(clipsById.get(id));
  if (index >= 0) selectClip(index);
}

function downloadFile(filename, text, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(createElement("a"), { href, download: filename }).click();
}

function saveMarks() {
  if (marks.ids.size) downloadFile(EXCLUDE_FILENAME, marks.formatExcludeFile(metadata.location), "text/plain");
}

async function loadMarks() {
  const [file] = ui.fileInput.files;
  const ids = MarkStore.parseExcludeFile(await file.text());
  const newIds = ids.filter((id) => !excludedIds.has(id));
  const skippedCount = ids.length - newIds.length;
  if (!ids.length) showWarnings(`${file.name} lists no clip id.`);
  else if (skippedCount) showWarnings(`Skipped the ids that are already excluded: ${formatCount(skippedCount)}.`);
  else showWarnings();
  setMarks(newIds, true);
  ui.fileInput.value = "";
}

// Label corrections

function renderLabels() {
  grid.cardsByIndex.forEach(updateCard);
  if (getSelectedClip()) renderLabelAndProperties(getSelectedClip());
  ui.saveLabels.textContent = `Save ${formatCount(corrections.size)} label${corrections.size === 1 ? "" : "s"}`;
  ui.saveLabels.hidden = !corrections.size;
  ui.relabelInstructions.hidden = !corrections.size;
  ui.relabelHint.hidden = corrections.size > 0 || !metadata.isLabeled;
}

function editLabel() {
  moveSelectionIntoView();
  ui.labelInput.focus();
  ui.labelInput.select();
}

function commitLabel() {
  const clip = editedClip;
  const previousLabel = corrections.getLabel(clip);
  const label = ui.labelInput.value.replace(/[\s\p{Cc}]+/gu, " ").trim() || clip.label;
  if (label === previousLabel) return renderLabels();
  undoStack.push({ id: clip.clip_id, revert: () => corrections.setLabel(clip, previousLabel) });
  corrections.setLabel(clip, label);
}

function saveLabels() {
  if (corrections.size) downloadFile(LABELS_FILENAME, corrections.formatLabelFile(), "text/csv");
}
