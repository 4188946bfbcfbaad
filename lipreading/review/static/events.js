// Binds the keyboard shortcuts and the controls to the actions of page.js, and renders the initial state.

const KEY_BINDINGS = {
  arrowleft: () => selectClip(selectedIndex - 1),
  arrowright: () => selectClip(selectedIndex + 1),
  arrowup: () => selectClip(selectedIndex - grid.columnCount),
  arrowdown: () => selectClip(selectedIndex + grid.columnCount),
  pageup: () => selectClip(selectedIndex - grid.pageSize, { alignToTop: true }),
  pagedown: () => selectClip(selectedIndex + grid.pageSize, { alignToTop: true }),
  home: () => selectClip(0),
  end: () => selectClip(filteredClips.length),
  x: (event) => {
    if (event.repeat) return;
    if (event.shiftKey) toggleAllMarks();
    else toggleMarkAndAdvance();
  },
  u: undoChange,
  e: editLabel,
  a: toggleSound,
  w: toggleLabelFilter,
  s: (event) => {
    if (event.repeat) return;
    saveMarks();
    saveLabels();
  },
  " ": togglePlayback,
  ",": () => stepSelectedClip(-1),
  ".": () => stepSelectedClip(1),
  "/": () => ui.filters.elements.search.select(),
};
const VIM_KEYS = { h: "arrowleft", j: "arrowdown", k: "arrowup", l: "arrowright" };
for (const [key, arrowKey] of Object.entries(VIM_KEYS)) KEY_BINDINGS[key] = KEY_BINDINGS[arrowKey];

// Returns whether the focused `element` handles `key` itself, so that the key is not a shortcut.
function isHandledByElement(element, key) {
  if (element.matches("input")) return true;
  if (element.matches("button")) return key === " ";
  if (!element.matches("select")) return false;
  // A closed menu gets no characters, because its type-ahead would change a filter without showing the options.
  const isOpen = CSS.supports("selector(:open)") && element.matches(":open");
  return isOpen || key === " " || key.length > 1;
}

addEventListener("keydown", (event) => {
  const { target } = event;
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (key === "escape" && target === ui.labelInput) target.value = corrections.getLabel(editedClip);
  if ((key === "escape" && target.matches("input, select")) || (key === "enter" && target.matches("input"))) {
    event.preventDefault();
    ui.grid.focus();
  } else if (!isHandledByElement(target, key)) {
    if (target.matches("select")) event.preventDefault();
    if (!Object.hasOwn(KEY_BINDINGS, key)) return;
    event.preventDefault();
    ui.grid.focus();
    KEY_BINDINGS[key](event);
  }
});

// A selection by mouse returns the focus to the grid. A selection by keyboard keeps it, for the arrow keys.
let lastInputType = "pointerdown";
for (const type of ["keydown", "pointerdown"]) {
  addEventListener(type, () => (lastInputType = type), { capture: true });
}
addEventListener("change", ({ target }) => {
  if (target.matches("select") && lastInputType !== "keydown") ui.grid.focus();
});
ui.filters.addEventListener("input", () => {
  savedViewState = null;
  applyFilters();
});
ui.clear.onclick = () => {
  savedViewState = null;
  setViewState({ clip: getSelectedClip()?.clip_id });
  ui.grid.focus();
};
ui.unmarkAbsent.onclick = () => {
  setMarks(listAbsentMarks(), false);
  ui.grid.focus();
};
ui.pause.onclick = togglePlayback;
ui.sound.onclick = toggleSound;
ui.labelInput.onblur = commitLabel;
ui.saveLabels.onclick = saveLabels;
ui.speed.onchange = updateSpeed;
ui.save.onclick = saveMarks;
ui.load.onclick = () => ui.fileInput.click();
ui.fileInput.onchange = loadMarks;

// Initial render

document.title = `${metadata.name}: review`;
Object.assign(ui.name, { textContent: metadata.name, title: metadata.location });
ui.grid.classList.toggle("sentences", metadata.hasSentences);
ui.summary.textContent = metadata.summary;
ui.excludeFilename.textContent = EXCLUDE_FILENAME;
ui.labelsFilename.textContent = LABELS_FILENAME;
ui.sound.hidden = !metadata.hasAudio;
for (const element of ui.shortcuts.querySelectorAll(".audio")) element.hidden = !metadata.hasAudio;
for (const element of ui.shortcuts.querySelectorAll(".relabel")) element.hidden = !metadata.isLabeled;
if (!metadata.hasSentences) {
  ui.knownLabels.append(...[...new Set(clips.map((clip) => clip.label))].sort().map((label) => new Option(label)));
}
if (!ui.warning.textContent) showWarnings(); // MarkStore may already have shown the storage warning.
updateSpeed();
setViewState(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
marks.deleteAppliedMarks(excludedIds, metadata.commitCount);
corrections.deleteAppliedCorrections(clips);
renderMarks();
renderLabels();
ui.grid.focus();
