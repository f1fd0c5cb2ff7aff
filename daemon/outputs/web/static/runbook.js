// Gives a runbook's commands their copy buttons.

import { command, isCommand } from "./commands.js";

for (const code of document.querySelectorAll("code")) {
  const lines = code.textContent.trimEnd().split("\n");
  if (!lines.some(isCommand)) continue;
  const parts = lines.flatMap((line) => ["\n", isCommand(line) ? command(line) : line]);
  code.replaceWith(...parts.slice(1));
}
