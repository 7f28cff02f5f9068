// Doing something again: at intervals, or whenever it is asked for.

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// `action` must not throw. A hidden tab asks nothing of the server.
export async function poll(milliseconds, signal, action) {
  while (!signal.aborted) {
    if (!document.hidden) await action();
    await pause(milliseconds);
  }
}

// One run at a time, with a rest after each. Calls during a run make one more, so no reply is discarded and the last
// call is always followed by a run. `action` must not throw.
export function coalesced(action, restMilliseconds = 250) {
  let running = null;
  let isWanted = false;
  async function run() {
    while (isWanted) {
      isWanted = false;
      await action();
      await pause(restMilliseconds);
    }
    running = null;
  }
  return () => {
    isWanted = true;
    running ??= run();
  };
}
