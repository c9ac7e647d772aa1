// Calls to the gateway. Paths are relative, so the console also works under a proxy's prefix.

const KEY = "heptad.key";
const PATIENCE_MS = 20_000;
const RANKS = ["run", "review", "admin", "operator"];

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (secret) => sessionStorage.setItem(KEY, secret),
  forget: () => sessionStorage.removeItem(KEY),
};

export const may = (me, role) => RANKS.indexOf(me.role) >= RANKS.indexOf(role);

/** A template tag that escapes what is put into a path. */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

export function withQuery(address, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== ""));
  return given.size ? `${address}?${given}` : address;
}

/** Keeps every digit of a 64-bit id, which a reviewer must see as it is. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source ? JSON.rawJSON(context.source) : value,
  );
}

async function send(address, options) {
  let response;
  try {
    const headers = { authorization: `Bearer ${key.get()}` };
    response = await fetch(address, {
      headers,
      cache: "no-store",
      signal: AbortSignal.timeout(PATIENCE_MS),
      ...options,
    });
  } catch {
    throw new ApiError(0, "The gateway does not answer. Check that `heptad serve` is running.");
  }
  if (response.ok) return response;
  const fault = await response.json().catch(() => null);
  throw new ApiError(response.status, fault?.error?.message ?? `The gateway answered ${response.status}.`);
}

export async function get(address, query) {
  return parse(await (await send(withQuery(address, query))).text());
}

export async function post(address, body = {}) {
  return parse(await (await send(address, { method: "POST", body: JSON.stringify(body) })).text());
}

export async function download(address, name) {
  const href = URL.createObjectURL(await (await send(address)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
}

/** Server-sent events. `EventSource` cannot send a key in a header. */
export async function* events(address, query, signal) {
  const reader = (await send(withQuery(address, query), { signal })).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const found = /^id: ([^\n]*)\n[^\n]*\ndata: ([^\n]*)$/.exec(frame);
      if (found) yield { id: found[1], event: parse(found[2]) };
    }
  }
}
