// Commands in the agent's sentences, and the buttons that copy them.

import { h } from "./dom.js";

// Only programs that the agent advises: its sentences also quote logs, which anyone can write.
const PROGRAMS =
  "gpuwhy|nvidia-smi|nvidia-bug-report.sh|py-spy|gdb|kill|ps|df|dmesg|lsof|lspci|ip|ibstat|ipmitool|dkms|systemctl|" +
  "journalctl|sacct|sinfo|squeue|scontrol|kubectl|quota|lfs|horovodrun|ulimit";
const FILTER = String.raw`(?: \| (?:grep|head|tail)(?: '[^']*'| [\w=,-]+)*)?`;
const COMMAND = new RegExp(String.raw`^(?:sudo )?(?:${PROGRAMS})(?: [\w.,:=+@/-]+)*${FILTER}$`);
const BLANK = /\b(?:GPU|PID|WATTS|JOB|JOB_ID|ID|CODE|FILE|NODE|POD)\b/; // for the reader to fill in
const NAMES_A_PROCESS = /^(?:sudo )?(?:kill|py-spy|gdb|gpuwhy (?:stacks|clear)) /;

export const isCommand = (text) => COMMAND.test(text) && !BLANK.test(text);

export function copyButton(text, label = "Copy") {
  return h("button.copy", { type: "button", "data-copy": text, "aria-label": `${label}: ${text}` }, h("span", { "data-label": label }));
}

export const command = (text) => h("span.command", h("code", text), copyButton(text));

/**
 * Commands and functions are written between backticks. Their box stands in for brackets.
 * In a finding that has ended, a PID may be another process's by now, so it gets no button.
 */
export function prose(text, ended = false) {
  const parts = text.replace(/(?<= )\((`[^`]+`)\)/g, "$1").split(/`([^`]+)`/);
  const code = (part) => (isCommand(part) && !(ended && NAMES_A_PROCESS.test(part)) ? command(part) : h("code", part));
  return parts.map((part, index) => (index % 2 ? code(part) : part));
}

// navigator.clipboard is absent on plain http from another host, where most people see this page.
document.addEventListener("click", ({ target }) => {
  const button = target.closest("button.copy");
  if (!button) return;
  const field = h("textarea.offscreen", { readonly: "" }, button.dataset.copy);
  document.body.append(field);
  field.select();
  button.dataset.result = document.execCommand("copy") ? "Copied" : "Not copied";
  field.remove();
  button.focus({ preventScroll: true });
  setTimeout(() => delete button.dataset.result, 1500);
});
