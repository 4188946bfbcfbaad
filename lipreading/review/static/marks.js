// Calls `callback` with localStorage, and `onError` if storage is blocked or its quota is exceeded.
function accessStorage(callback, onError) {
  try {
    callback(localStorage);
  } catch {
    onError();
  }
}

// The ids of the clips that are marked as bad. They persist in localStorage, under a key prefix for each dataset.
class MarkStore {
  ids = new Set();
  #keyPrefix;
  #commitCountKey;
  #onChange;
  #onStorageError;

  constructor(datasetKey, onChange, onStorageError) {
    // Each mark has its own key, so that concurrent tabs never overwrite each other's marks.
    this.#keyPrefix = `lipreading-review:${datasetKey}:`;
    this.#commitCountKey = `lipreading-review-commit-count:${datasetKey}`;
    this.#onChange = onChange;
    this.#onStorageError = onStorageError;
    this.#accessStorage((storage) => {
      for (const key of Object.keys(storage)) this.#syncKey(key, true);
    });
    addEventListener("storage", (event) => {
      this.#syncKey(event.key, event.newValue !== null);
      onChange();
    });
  }

  // Returns the ids whose mark has changed.
  setMarked(ids, isMarked) {
    const changedIds = ids.filter((id) => this.ids.has(id) !== isMarked);
    this.#applyChange(changedIds, isMarked);
    return changedIds;
  }

  // Deletes the marks of `excludedIds`, which the dataset had excluded after `commitCount` commits. Saving them again
  // would undo a later --readmit. This runs once for each state of the dataset, so an old page deletes no newer mark.
  deleteAppliedMarks(excludedIds, commitCount) {
    if (!excludedIds.size) return;
    this.#accessStorage((storage) => {
      if (commitCount <= Number(storage.getItem(this.#commitCountKey))) return;
      const appliedIds = [...this.ids].filter((id) => excludedIds.has(id));
      this.#applyChange(appliedIds, false);
      storage.setItem(this.#commitCountKey, commitCount);
    });
  }

  // Returns the marks as a file for `extract --exclude`.
  formatExcludeFile(datasetLocation) {
    // A line break in the location would end the comment.
    const name = datasetLocation.replace(/[\p{C}\p{Z}]/gu, " ");
    const header = `# Bad clips of ${name}, for: lipreading extract SOURCE DATASET --exclude FILE`;
    return [header, ...[...this.ids].sort(), ""].join("\n");
  }

  // Returns the ids in `text` that `extract --exclude` reads: the first of each line, and all that are whole tokens.
  static parseExcludeFile(text) {
    const lines = text.toLowerCase().split(/[\r\n]+/).filter((line) => !line.trim().startsWith("#"));
    const ids = lines.flatMap((line) => {
      // A path is one token, so a file that is named after a hash is not an id.
      const tokens = line.replace(/\s#.*/, "").match(/[\p{L}\p{N}_./\\-]+/gu) ?? [];
      return [...(line.match(/\b[0-9a-f]{32}\b/) ?? []), ...tokens.filter((token) => /^[0-9a-f]{32}$/.test(token))];
    });
    return [...new Set(ids)];
  }

  #syncKey(key, isMarked) {
    if (!key?.startsWith(this.#keyPrefix)) return;
    const id = key.slice(this.#keyPrefix.length);
    if (isMarked) this.ids.add(id);
    else this.ids.delete(id);
  }

  #applyChange(ids, isMarked) {
    const keys = ids.map((id) => this.#keyPrefix + id);
    for (const key of keys) this.#syncKey(key, isMarked);
    this.#accessStorage((storage) => {
      for (const key of keys) {
        if (isMarked) storage.setItem(key, "1");
        else storage.removeItem(key);
      }
    });
    this.#onChange();
  }

  #accessStorage(callback) {
    accessStorage(callback, this.#onStorageError);
  }
}
