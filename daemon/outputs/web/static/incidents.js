// What the page knows of the agent's store: the latest incidents, and the one that the address names.

import { get, ON_HUB } from "./api.js";
import { linkedRuns } from "./runs.js";

const FIRST_ROWS = 5;
const MORE_ROWS = 25;
const LOOKED_THROUGH = 200; // of one code and job, for a look-up link
const RUNS_LOOKED_THROUGH = 20; // of one job's id, for the run that had an incident
const REFRESH_MS = 30000; // while no finding begins or ends
const SECTIONS = ["findings", "jobs", "gpus", "mig", "ports", "past", "topology", "unchecked", "checks", "nodes", "costs", "past-jobs"];

const search = async (parameters) => (await get("api/v1/incidents", parameters)).incidents;

async function jobOf({ id, job_id }) {
  const { jobs } = await get("api/v1/report", { job: job_id, runs: RUNS_LOOKED_THROUGH });
  return jobs.find(({ incident_ids }) => incident_ids.includes(id));
}

/** `#ID`, or `#code=CODE&job=JOB_ID&node=NODE&gpu=N&at=UNIX_SECONDS`, as what to ask the agent for. */
function linkedQuery() {
  const hash = location.hash.slice(1);
  const given = new URLSearchParams(hash);
  if (given.get("code")) return Object.fromEntries(["code", "job", "node", "gpu", "at"].map((key) => [key, given.get(key) ?? ""]));
  if (linkedRuns()) return null;
  const id = hash.replace(/[.,)]+$/, "").toLowerCase(); // as a chat program may cut it from a sentence
  return id && !SECTIONS.includes(id) ? { id } : null;
}

export class Incidents {
  known = new Map(); // by id
  jobs = new Map(); // the record of its job, by the id of an ended incident that is being read
  opened = new Set(); // the ids of open rows, which stay however many newer ones come
  more = false; // the store has older ones
  problem = ""; // why it could not be read
  hidden = null; // what is left out of them for this reader
  link = null; // {query, id, missing}
  #rows = FIRST_ROWS;
  #asked = { about: null, at: 0 };
  #busy = false;

  /** Ended ones, the last to end first. */
  past(status) {
    const active = new Set(status.findings.map(({ id }) => id));
    return [...this.known.values()].filter(({ id, until }) => until && !active.has(id)).sort((a, b) => b.until - a.until);
  }

  followAddress() {
    const query = linkedQuery();
    this.link = query && { query, id: query.id };
    this.#asked.about = null;
  }

  showMore() {
    this.#rows += MORE_ROWS;
  }

  /** Reads the store only when there may be news in it, and returns whether it did. */
  async refresh(status) {
    const about = JSON.stringify([status.findings.map(({ id }) => id), status.recent_findings[0]?.id, this.#rows, [...this.opened]]);
    const due = about !== this.#asked.about || Date.now() - this.#asked.at > REFRESH_MS || status.simulated;
    if (this.#busy || !(due || this.problem)) return false;
    [this.#busy, this.#asked] = [true, { about, at: Date.now() }];
    const { link } = this;
    try {
      const linked = link && (await this.#resolve(link));
      const { incidents: latest, hidden } = await get("api/v1/incidents", { last: this.#rows + 1, ended: ON_HUB });
      const ended = latest.filter(({ until }) => until).sort((a, b) => b.until - a.until);
      const shown = latest.filter((one) => one !== ended[this.#rows]);
      const known = new Map([...shown, linked].filter(Boolean).map((one) => [one.id, one]));
      for (const id of this.opened) {
        const one = known.get(id) ?? (await search({ id }))[0];
        if (one) known.set(id, one);
      }
      const jobs = new Map();
      for (const one of [linked, ...[...this.opened].map((id) => known.get(id))]) {
        if (one?.until && one.job_id) jobs.set(one.id, await jobOf(one));
      }
      Object.assign(this, { known, jobs, hidden, more: ended.length > this.#rows, problem: "" });
    } catch (error) {
      this.problem = error.message;
    }
    this.#busy = false;
    return true;
  }

  async #resolve(link) {
    const refused = (error) => (error.status === 422 ? [] : Promise.reject(error));
    const found = await search(link.id ? { id: link.id } : { ...link.query, last: LOOKED_THROUGH }).catch(refused);
    const best = (!link.query.at && found.find(({ until }) => !until)) || found[0];
    link.missing = !best;
    if (best && link === this.link) {
      link.id = best.id;
      if (location.hash !== `#${best.id}`) history.replaceState(null, "", new URL(`#${best.id}`, location.href));
    }
    return best;
  }
}
