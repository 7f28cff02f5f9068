// Who is signed in, and the agents that they can ask. The server decides what they may do; this only hides what it
// would refuse.

import { call, key } from "./api.js";
import { Storage } from "./storage.js";

const remembered = new Storage(sessionStorage, "caller");

// When a key is no longer taken its owner's drafts wait for them, but not once someone else has the tab.
function forgetAllButTheKey() {
  const value = key.get();
  sessionStorage.clear();
  key.set(value);
}

class Caller extends EventTarget {
  // The reply of /v1/me. "change" is dispatched when it differs.
  me = null;

  get isCustomer() {
    return this.me.role === "customer";
  }

  owns(thing) {
    return thing.owner === this.me.owner;
  }

  // An agent that is written without turnlog never announces itself, so this is a hint and no proof.
  misses(agent) {
    return Boolean(agent) && agent !== "human" && this.me.live_agents?.includes(agent) === false;
  }

  async refresh(seconds) {
    const me = await call("GET", "v1/me", { seconds });
    if ((remembered.get("owner") ?? me.owner) !== me.owner) forgetAllButTheKey();
    remembered.set("owner", me.owner);
    remembered.set("me", me);
    if (JSON.stringify(me) === JSON.stringify(this.me)) return;
    this.me = me;
    this.dispatchEvent(new Event("change"));
  }

  // While the store is away, the tab goes on as whoever it last was, so that their unsent questions are shown.
  async identify() {
    const last = remembered.get("me");
    try {
      await this.refresh(last ? 3 : undefined);
    } catch (error) {
      if (!(last && error.isPassing)) throw error;
      this.me = { ...last, live_agents: null };
    }
  }

  useKey(value) {
    remembered.delete("me");
    key.set(value);
  }
}

export const caller = new Caller();
