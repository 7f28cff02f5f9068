// JSON values that outlive a reload. If the browser refuses to keep one, it lasts as long as the page.

// A proxy may serve several stores under one origin, and the browser keeps all their values together.
const STORE = new URL(".", location.href).pathname;

export class Storage {
  #area;
  #prefix;
  #unsaved = new Map();

  // `area` is sessionStorage, for this tab alone, or localStorage.
  constructor(area, ...path) {
    this.#area = area;
    this.#prefix = `turnlog${JSON.stringify([STORE, ...path])}`;
  }

  get(name) {
    return this.#unsaved.get(name) ?? JSON.parse(this.#area.getItem(this.#prefix + name));
  }

  // Says whether it will outlive a reload.
  set(name, value) {
    this.delete(name);
    try {
      this.#area.setItem(this.#prefix + name, JSON.stringify(value));
      return true;
    } catch {
      this.#unsaved.set(name, value);
      return false;
    }
  }

  delete(name) {
    this.#unsaved.delete(name);
    this.#area.removeItem(this.#prefix + name);
  }

  values() {
    const saved = Object.keys(this.#area).filter((name) => name.startsWith(this.#prefix));
    const names = [...saved.map((name) => name.slice(this.#prefix.length)), ...this.#unsaved.keys()];
    return names.map((name) => this.get(name)).filter(Boolean);
  }
}
