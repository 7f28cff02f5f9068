// The console's own addresses. What a page shows is in its address, so Back and a reload return to it.

export function address(path, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return `#/${path}${query && `?${query}`}`;
}

export const conversationAddress = (id, turn) => address(`c/${encodeURIComponent(id)}`, { turn });
export const eventsAddress = (id) => address(`c/${encodeURIComponent(id)}/events`);
export const ticketAddress = (id) => address(`queue/${encodeURIComponent(id)}`);
export const numberOf = (interactionId) => Number(interactionId.split(".").at(-1));

// Going to the address that is already shown loads it again.
export function go(hash) {
  if (hash === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = hash;
}
