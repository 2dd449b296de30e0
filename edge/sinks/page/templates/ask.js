// Requests to the station.

export class Refusal extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

// Throws a Refusal for an answer that says no, and the browser's own error when there is none.
export async function ask(path, patienceMs, signal) {
  // Relative to the origin, because fetch refuses an address that was opened with a password in it.
  const response = await fetch(new URL(path, location.origin + location.pathname), {
    headers: { "X-Requested-With": "page" },
    signal: AbortSignal.any([AbortSignal.timeout(patienceMs), signal].filter(Boolean)),
  });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
