// Numbers and names as people read them.

export const figure = (number) => (number < 10000 ? String(number) : number.toLocaleString("en"));
export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
export const gib = (bytes) => (bytes / 2 ** 30).toFixed(bytes < 10 * 2 ** 30 ? 1 : 0);

export const lossText = (loss) => String(Number(loss.toPrecision(4)));
export const gpuHours = (value) => (value >= 100 ? figure(Math.round(value)) : value >= 0.1 ? value.toFixed(1) : value > 0 ? "<0.1" : "0");
export const percent = (ratio) => `${Math.round(100 * ratio)}%`;
export const byteSize = (bytes) => (bytes >= 2 ** 30 ? `${gib(bytes)} GiB` : `${Number((bytes / 2 ** 20).toPrecision(3))} MiB`);

/** `65 s`, `12 min`, `3 h 5 min`, `4 days`. With `exact`, minutes have their seconds. */
export function duration(seconds, exact = false) {
  const whole = Math.max(Math.round(seconds), 0);
  const pair = (amount, size, large, small) => `${Math.floor(amount / size)} ${large}${amount % size ? ` ${amount % size} ${small}` : ""}`;
  if (whole < 120) return `${whole} s`;
  if (whole < 3570) return exact ? pair(whole, 60, "min", "s") : `${Math.round(whole / 60)} min`;
  if (whole < 48 * 3600) return pair(Math.round(whole / 60), 60, "h", "min");
  return pair(Math.round(whole / 3600), 24, "days", "h");
}

export function stepTime(seconds) {
  if (seconds < 0.1) return `${Number((seconds * 1000).toPrecision(2))} ms`;
  return seconds < 20 ? `${seconds.toFixed(seconds < 1 ? 2 : 1)} s` : duration(seconds);
}

// Made once: making one takes longer than drawing a chart.
const DAY = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });
const SECOND = new Intl.DateTimeFormat([], { hourCycle: "h23", timeStyle: "medium" });
const MINUTE = new Intl.DateTimeFormat([], { hourCycle: "h23", timeStyle: "short" });

/** In the reader's time zone, with the date unless it is today. */
export function clock(unixTime, style = SECOND) {
  const date = new Date(unixTime * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return today ? style.format(date) : `${DAY.format(date)} ${style.format(date)}`;
}

export const minute = (unixTime) => clock(unixTime, MINUTE);

/** A slowdown's sentence gives a time of day in UTC, which is put in the reader's zone. It is the one nearest to `near`. */
export function withLocalTime(text, near) {
  return text.replace(/(up from [^,]{1,20} since )(\d\d):(\d\d) UTC/, (_, before, hours, minutes) => {
    const ofDay = hours * 3600 + minutes * 60;
    return before + minute(ofDay + 86400 * Math.round((near - ofDay) / 86400));
  });
}

/** On a time axis that is `span` seconds long. */
export function tick(unixTime, span) {
  return span > 12 * 3600 ? minute(unixTime) : (span < 300 ? SECOND : MINUTE).format(unixTime * 1000);
}

/** Two rates in the larger one's unit: `["1.2", "0.9", "GB/s"]`. */
export function ratePair(...rates) {
  const [size, unit] = Math.max(...rates) >= 1e9 ? [1e9, "GB/s"] : [1e6, "MB/s"];
  const digits = (value) => value.toFixed(value > 0.05 && value < 9.95 ? 1 : 0);
  return [...rates.map((rate) => (rate === null ? "?" : digits(rate / size))), unit];
}

/** `GPU 3`, or `GPUs 0-3, 6`, from sorted numbers. */
export function named(noun, numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.at(-1) === number - 1) runs.at(-1).push(number);
    else runs.push([number]);
  }
  const parts = runs.map((run) => (run.length > 2 ? `${run[0]}-${run.at(-1)}` : run.join(", ")));
  const shown = parts.slice(0, 12).join(", ") + (parts.length > 12 ? ", …" : "");
  return numbers.length ? `${noun}${numbers.length > 1 ? "s" : ""} ${shown}` : "";
}
