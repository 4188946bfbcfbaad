// The form that filters the clips. Each <select> lists the values that occur in the clips, with their counts.
class FilterForm {
  #form;
  #clips;
  #valueGetters; // For each <select> name, a function that returns the values that a clip matches.

  constructor(form, clips, hasSentences, isMarked, isCorrected) {
    this.#form = form;
    this.#clips = clips;
    this.#valueGetters = {
      word: (clip) => (hasSentences ? [...new Set(clip.label?.split(" "))] : [clip.label]),
      speaker: (clip) => [clip.speaker],
      split: (clip) => [clip.split],
      issue: (clip) => Object.keys(clip.issues ?? {}),
      reason: (clip) => (clip.reason ? ["(every reject)", clip.reason] : []),
      mark: (clip) => [isMarked(clip) ? "bad" : "not marked", isCorrected(clip) && "corrected"],
    };
    for (const name of Object.keys(this.#valueGetters)) {
      // Marks change while the page is open, so their options have no counts.
      const options =
        name === "mark" ? ["bad", "not marked", "corrected"].map((text) => new Option(text)) : this.#createOptions(name);
      form.elements[name].append(new Option("any", ""), ...options);
      form.elements[name].disabled = !options.length;
    }
  }

  // The nonempty fields by name.
  get values() {
    return Object.fromEntries([...new FormData(this.#form)].filter(([, value]) => value));
  }

  // A value that its <select> does not list is ignored.
  set values(values) {
    for (const field of this.#fields) {
      field.value = values[field.name] ?? "";
      if (field.selectedIndex < 0) field.value = "";
    }
  }

  highlightActiveFields() {
    for (const field of this.#fields) field.classList.toggle("active", Boolean(field.value));
  }

  getMatchingClips() {
    const { search = "", ...selections } = this.values;
    const query = search.trim().normalize().toLowerCase();
    return this.#clips.filter(
      (clip) =>
        Object.entries(selections).every(([name, value]) => this.#valueGetters[name](clip).includes(value)) &&
        [clip.label ?? "", clip.source, clip.clip_id].some((text) => text.toLowerCase().includes(query)),
    );
  }

  get #fields() {
    return this.#form.querySelectorAll("[name]");
  }

  #createOptions(name) {
    const counts = new Map();
    for (const value of this.#clips.flatMap(this.#valueGetters[name])) {
      if (value) counts.set(value, (counts.get(value) ?? 0) + 1);
    }
    const values = [...counts.keys()].sort(new Intl.Collator(undefined, { numeric: true }).compare);
    return values.map((value) => new Option(`${value} (${counts.get(value).toLocaleString("en")})`, value));
  }
}
