// Where the console is: `#/windows/balances?sort=usd`. All that chooses what a page shows is in the address.

export function here() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { parts: path.split("/").filter(Boolean).map(decoded), query: new URLSearchParams(query) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function link(parts, query = {}) {
  const text = String(new URLSearchParams(query));
  return `#/${parts.map(encodeURIComponent).join("/")}${text && `?${text}`}`;
}

/** This page with some of its query changed. Null or "" removes a name. */
export function linkWith(changes) {
  const { parts, query } = here();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === "") query.delete(name);
    else query.set(name, value);
  }
  return link(parts, query);
}

export function go(changes) {
  location.hash = linkWith(changes);
}

/** From 1. */
export function pageNumber() {
  const text = here().query.get("page") ?? "";
  return /^[1-9]\d{0,11}$/.test(text) ? Number(text) : 1;
}
