// The settings that belong to this browser: `voice`, `rate` and `camera`. They fall back to memory if storage is blocked.

const values = new Map();

export function getPreference(name) {
  try {
    return values.get(name) ?? localStorage.getItem(`lipreading.${name}`);
  } catch {
    return null;
  }
}

export function setPreference(name, value) {
  values.set(name, value);
  try {
    localStorage.setItem(`lipreading.${name}`, value);
  } catch {
    // The value lasts until the page is closed.
  }
}
