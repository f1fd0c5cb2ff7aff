// Requests to the agent or the hub. An error's message follows the words "The agent" or "The hub".

import { withLocalTime } from "./format.js";

export const SERVER = document.body.dataset.server ?? "agent";
export const ON_HUB = SERVER === "hub";

const TIMEOUT_MS = 5000;

export async function request(path, timeout = TIMEOUT_MS) {
  // Not relative to the page's own URL: fetch refuses one that holds a password.
  const url = new URL(path, location.origin + location.pathname);
  let reply, body;
  try {
    reply = await fetch(url, { signal: AbortSignal.timeout(timeout) });
    body = await reply.blob();
  } catch {
    throw new Error("does not answer");
  }
  if (reply.ok) return { body, headers: reply.headers };
  const reason = (await body.text()).match(/^\d{3} [\w ]+: (.{1,200})/)?.[1];
  throw Object.assign(new Error(`answers with status ${reply.status}${reason ? `: ${reason}` : ""}`), { status: reply.status });
}

export async function get(path, parameters, timeout) {
  const { body } = await request(parameters ? `${path}?${new URLSearchParams(parameters)}` : path, timeout);
  const answer = await body.text().then(JSON.parse).catch(() => Promise.reject(new Error("does not answer")));
  for (const one of [answer.findings, answer.incidents].filter(Array.isArray).flat()) {
    const local = (text) => withLocalTime(text, one.began ?? one.since);
    Object.assign(one, { summary: local(one.summary), evidence: one.evidence.map(local) });
  }
  return answer;
}

/** Fetched first, since following the link would leave the page for the browser's error. */
export async function download(path) {
  const { body, headers } = await request(path, 12 * TIMEOUT_MS);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(body);
  link.download = headers.get("Content-Disposition").match(/filename="(.+)"/)[1];
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
