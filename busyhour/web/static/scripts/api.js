// The viewer's JSON API. The token is sent in a header, never in a URL.

export class NeedsToken extends Error {}

export const token = {
  get: () => sessionStorage.getItem("busyhour-token"),
  set: (text) => sessionStorage.setItem("busyhour-token", text.trim()),
};

/** Return the response body, or null for status 404. Null `parameters` are omitted. */
export async function get(path, parameters = {}) {
  const headers = token.get() ? { authorization: `Bearer ${token.get()}` } : {};
  const entries = Object.entries(parameters).filter(([, value]) => value != null);
  const response = await fetch(`api/v1/${path}?${new URLSearchParams(entries)}`, {
    headers,
    signal: AbortSignal.timeout(20_000),
  }).catch(() => Promise.reject(new Error("no connection")));
  if (response.status === 401) throw new NeedsToken();
  // A proxy in front of the viewer answers in HTML.
  const body = await response.json().catch(() => null);
  if (body && response.ok) return body;
  if (body && response.status === 404) return null;
  throw new Error(typeof body?.detail === "string" ? body.detail : `status ${response.status}`);
}
