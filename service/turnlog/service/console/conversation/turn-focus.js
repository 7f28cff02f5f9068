// Tab stops in only one turn, however many there are. The arrow keys, Home and End move between turns.

const STOPS = "a, button, [tabindex]";

export class TurnFocus {
  #list;
  #scroller;
  #current = null;

  constructor(list, scroller) {
    [this.#list, this.#scroller] = [list, scroller];
    list.addEventListener("focusin", (event) => this.#choose(event.target.closest(".turn")));
    list.addEventListener("keydown", (event) => event.target.matches(".turn") && this.#onKey(event));
  }

  // For a new drawing of a turn, before it is shown in place of `old`.
  prepare(drawn, old) {
    setStops(drawn, Boolean(old) && old === this.#current);
  }

  // While the focus is elsewhere, Tab leads to the last turn.
  settle() {
    if (!this.#list.contains(document.activeElement)) this.#choose(this.#list.lastElementChild);
  }

  #choose(turn) {
    if (!turn || turn === this.#current) return;
    if (this.#current) setStops(this.#current, false);
    setStops(turn, true);
    this.#current = turn;
  }

  #onKey(event) {
    const [turn, view] = [event.target.getBoundingClientRect(), this.#scroller.getBoundingClientRect()];
    // An arrow scrolls as usual until the turn's edge is in sight.
    const next = {
      ArrowUp: turn.top >= view.top - 1 && event.target.previousElementSibling,
      ArrowDown: turn.bottom <= view.bottom + 1 && event.target.nextElementSibling,
      Home: this.#list.firstElementChild,
      End: this.#list.lastElementChild,
    }[event.key];
    if (!next) return;
    event.preventDefault();
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
  }
}

function setStops(turn, isCurrent) {
  for (const element of [turn, ...turn.querySelectorAll(STOPS)]) element.tabIndex = isCurrent ? 0 : -1;
}
