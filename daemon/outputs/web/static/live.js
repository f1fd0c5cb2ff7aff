// The agent's latest answers, and whether they can still be called live.

import { get, ON_HUB } from "./api.js";

const LATE_SECONDS = 7; // since its last answer
const STALLED_SECONDS = 5; // beyond two of the agent's intervals

// The steady clock stands still while a laptop sleeps, and the wall's can be set back.
const instant = () => [performance.now(), Date.now()];
const secondsSince = (then) => Math.max(...instant().map((now, clock) => now - then[clock])) / 1000;

export class Live {
  status = null;
  history = { time: 0, seconds_ago: [], gpus: {}, jobs: {} };
  failure = ""; // why the last request failed
  #statusAt = instant();
  #historyAt = instant();

  /** A hidden tab asks only for what keeps its title true. The hub has no charts' history. */
  async refresh(ofFleet) {
    const asked = instant();
    try {
      const [status, history] = await Promise.all(
        ON_HUB ? [get("api/v1/fleet", ofFleet), this.history] : [get("api/v1/status"), !document.hidden && get("api/v1/history")],
      );
      [this.status, this.#statusAt, this.failure] = [status, asked, ""];
      if (history) [this.history, this.#historyAt] = [history, asked];
    } catch (error) {
      this.failure = error.message;
    }
  }

  /** Since the agent's poll, by no clock that two machines must agree on. */
  get age() {
    return this.status.age_seconds + secondsSince(this.#statusAt);
  }

  /** What is wrong with the agent, to follow the words "The agent". */
  get trouble() {
    const stalled = this.status?.age_seconds > 2 * this.status?.interval_seconds + STALLED_SECONDS;
    return this.failure || (stalled ? "has stopped polling" : "");
  }

  /** Also when the page itself has fallen behind, as in a hidden tab or after a sleep. */
  get stale() {
    return Boolean(this.trouble) || secondsSince(this.#historyAt) > LATE_SECONDS;
  }
}
