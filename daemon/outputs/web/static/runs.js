// What the page knows of the jobs on record: those that ended last, and the runs that the address names.

import { get } from "./api.js";

const FIRST_ROWS = 8;
const MORE_ROWS = 50;
const MOST_ROWS = 1000; // that one answer holds
const REFRESH_MS = 20000; // while nothing begins or ends
const TIMEOUT_MS = 30000; // a search by outcome may have to read every job

/** `#job=RUN`, or `#job=RUN&against=RUN`. A run's name is `JOB_ID@TIME`, and its id alone means the latest. */
export function addressOf(job, against) {
  return `#${new URLSearchParams(against ? { job, against } : { job })}`.replaceAll("%40", "@");
}

/** Of a job on the page or of a finding's, by a time at which it ran. */
export const runName = (jobId, time, node) => [jobId, Math.floor(time), node].filter(Boolean).join("@");

export function linkedRuns() {
  const given = new URLSearchParams(location.hash.slice(1).replace(/[.,)]+$/, ""));
  const [job, against] = [given.get("job"), given.get("against")];
  return job && !given.has("code") ? { job, ...(against && { against }) } : null;
}

/** One question to the store at a time. An answer is shown only with the question that it is to. */
class Question {
  #answer = {}; // {key, report, problem}
  #asked = { about: null, at: 0 };
  #busy = false;

  answerTo(query) {
    return this.#answer.key === JSON.stringify(query) ? this.#answer : {};
  }

  get latest() {
    return this.#answer;
  }

  /** Asks only when there may be news, and returns whether it did. */
  async ask(query, news) {
    const key = JSON.stringify(query);
    const due = key + news !== this.#asked.about || Date.now() - this.#asked.at > REFRESH_MS || this.#answer.problem;
    if (this.#busy || !due) return false;
    [this.#busy, this.#asked] = [true, { about: key + news, at: Date.now() }];
    this.#answer = await get("api/v1/report", query, TIMEOUT_MS).then(
      (report) => ({ key, report }),
      ({ message }) => ({ ...this.answerTo(query), key, problem: message }),
    );
    this.#busy = false;
    return true;
  }
}

export class Runs {
  link = null; // {job, against}
  search = "";
  chosen = null; // the first of two to compare
  #rows = FIRST_ROWS;
  #list = new Question();
  #linked = new Question();
  #news = { about: null, count: 0, again: 0 };

  get #listQuery() {
    return { search: this.search, last: this.#rows, ended: true };
  }

  /** The last list stays in view while the next is `pending`. */
  get list() {
    return { ...this.#list.latest, pending: !this.#list.answerTo(this.#listQuery).key, full: this.#rows >= MOST_ROWS };
  }

  get linked() {
    return this.#linked.answerTo(this.link);
  }

  followAddress() {
    this.link = linkedRuns();
    if (this.link?.against) this.chosen = null;
  }

  find(text) {
    [this.search, this.#rows] = [text, FIRST_ROWS];
  }

  showMore() {
    this.#rows = Math.min(this.#rows + MORE_ROWS, MOST_ROWS);
  }

  /** Returns whether it asked. What was typed meanwhile is asked at once. */
  async refresh(status) {
    const [question, query] = this.link ? [this.#linked, () => this.link] : [this.#list, () => this.#listQuery];
    const news = this.#newsIn(status);
    if (!(await question.ask(query(), news))) return false;
    while (query() && !question.answerTo(query()).key && (await question.ask(query(), news)));
    return true;
  }

  /** Changes when a job or a finding begins or ends, and once more, as the store is a moment behind. */
  #newsIn({ jobs, findings, counts, simulated, time }) {
    const about = JSON.stringify([counts?.jobs ?? jobs.map((job) => [job.job_id, job.outcome]), findings.map(({ id }) => id), simulated && time]);
    const news = this.#news;
    if (about !== news.about) Object.assign(news, { about, count: news.count + 1, again: Date.now() + 1000 });
    else if (Date.now() > news.again) Object.assign(news, { count: news.count + 1, again: Infinity });
    return this.search && !this.link ? 0 : news.count;
  }
}
