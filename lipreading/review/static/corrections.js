// The corrected labels by clip id. Like marks, they persist in localStorage, with one key for each clip.
class CorrectionStore {
  #corrections = new Map(); // Each has a label, an originalLabel, a source and the page's commitCount.
  #keyPrefix;
  #commitCount;
  #onChange;
  #onStorageError;

  constructor(datasetKey, commitCount, onChange, onStorageError) {
    this.#keyPrefix = `lipreading-review-label:${datasetKey}:`;
    this.#commitCount = commitCount;
    this.#onChange = onChange;
    this.#onStorageError = onStorageError;
    accessStorage((storage) => {
      for (const [key, json] of Object.entries(storage)) this.#syncKey(key, json);
    }, onStorageError);
    addEventListener("storage", (event) => {
      this.#syncKey(event.key, event.newValue);
      onChange();
    });
  }

  get size() {
    return this.#corrections.size;
  }

  isCorrected(clip) {
    return this.#corrections.has(clip.clip_id);
  }

  getLabel(clip) {
    return this.#corrections.get(clip.clip_id)?.label ?? clip.label;
  }

  // An empty `label`, or the stored one, deletes the correction.
  setLabel(clip, label) {
    const correction = { label, originalLabel: clip.label, source: clip.source, commitCount: this.#commitCount };
    this.#writeKey(clip.clip_id, label && label !== clip.label ? JSON.stringify(correction) : null);
    this.#onChange();
  }

  // Deletes the corrections of the `clips` whose stored label has changed since. Saving them again would undo a later
  // change.
  deleteAppliedCorrections(clips) {
    for (const clip of clips) {
      const correction = this.#corrections.get(clip.clip_id);
      const isApplied = correction?.commitCount < this.#commitCount && correction.originalLabel !== clip.label;
      if (isApplied) this.#writeKey(clip.clip_id, null);
    }
  }

  // Returns the corrections as a file for `extract --relabel`. Excel needs the byte order mark to detect UTF-8.
  formatLabelFile() {
    const rows = [...this.#corrections.keys()].sort().map((id) => {
      const { label, originalLabel, source } = this.#corrections.get(id);
      return [id, ...[label, originalLabel, source].map(CorrectionStore.#formatCell)].join(",");
    });
    return ["\ufeffclip_id,label,original_label,source", ...rows, ""].join("\r\n");
  }

  // The apostrophe keeps a spreadsheet from evaluating `text` as a formula.
  static #formatCell(text) {
    return `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  }

  #syncKey(key, json) {
    if (!key?.startsWith(this.#keyPrefix)) return;
    const id = key.slice(this.#keyPrefix.length);
    if (json === null) this.#corrections.delete(id);
    else this.#corrections.set(id, JSON.parse(json));
  }

  #writeKey(id, json) {
    const key = this.#keyPrefix + id;
    this.#syncKey(key, json);
    accessStorage(
      (storage) => (json === null ? storage.removeItem(key) : storage.setItem(key, json)),
      this.#onStorageError,
    );
  }
}
