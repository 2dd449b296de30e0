// Asks the station for news, shows its state, and says so when there is none.

import { ask, Refusal } from "./ask.js";
import { showLast } from "./last.js";
import { follow, forget } from "./lookup.js";
import { showRejects } from "./rejects.js";
import { $, counted, duration, element, figure, joined, put, putList, VERDICTS } from "./words.js";

const POLL_MS = 250,
  STALE_MS = 3000,
  PATIENCE_MS = 2500;
const milliseconds = (value) => `${figure(value, value < 10 ? 2 : 0)} ms`;

let freshAt = null,
  failures = 0,
  refusal = null;

function showFigures({ counts, rate_hz, p50_ms, p99_ms, deadline_ms }) {
  const total = counts.pass + counts.fail + counts.error;
  for (const verdict in VERDICTS) put(`count-${verdict}`, figure(counts[verdict]));
  // Rounded down, so that 100% means no reject at all.
  put("yield", total ? `${figure(Math.floor((1000 * counts.pass) / total) / 10, 1)}%` : "–");
  put("rate", rate_hz < 1 ? figure(rate_hz * 60) : figure(rate_hz, rate_hz < 100 ? 1 : 0));
  put("rate-unit", rate_hz < 1 ? "Parts a minute" : "Parts a second");
  put("latency", p99_ms === null ? "–" : milliseconds(p99_ms));
  $("latency").title = joined(
    p50_ms !== null && `median ${milliseconds(p50_ms)}`,
    `limit ${milliseconds(deadline_ms)}`,
  );
}

function showStation({ title, ready, recipe, loading, model, cameras, alarms }) {
  if (document.title !== title) document.title = title;
  put("title", title);
  put("recipe", joined(recipe && `Recipe ${recipe}`, loading && `loading ${loading}`, model));
  put(
    "state",
    !ready ? "■ NOT INSPECTING" : alarms.length ? `▲ READY, ${counted(alarms.length, "ALARM", "ALARMS")}` : "● READY",
  );
  document.body.classList.toggle("stopped", !ready);
  document.body.classList.toggle("alarmed", alarms.length > 0);
  putList("alarms", alarms, (words) => element("li", words));
  putList("cameras", cameras, ({ name, up }) =>
    element("li", up ? `● ${name}` : `✕ ${name} missing`, { className: up ? "" : "absent" }),
  );
}

function watch() {
  const age = performance.now() - freshAt,
    stale = freshAt === null || age > STALE_MS || failures > 1 || refusal !== null;
  if (stale && !document.body.classList.contains("stale")) forget();
  document.body.classList.toggle("stale", stale);
  if (!stale) return;
  $("sign-in").hidden = refusal?.status !== 401;
  const cause = failures ? "The station does not answer" : "The station has stopped reporting";
  if (refusal?.status === 401) put("stale-cause", "The station asks for its password again.");
  else if (refusal?.status === 403) put("stale-cause", refusal.message);
  else if (freshAt !== null) put("stale-cause", `${cause}. The last news is ${duration(age / 1000)} old.`);
}

async function refresh() {
  const asked = performance.now(),
    view = await (await ask("state", PATIENCE_MS)).json();
  if (view.age_s === null) return;
  showStation(view);
  follow(view);
  showFigures(view);
  showRejects(view.rejects);
  await showLast(view);
  freshAt = asked - view.age_s * 1000; // last, so that a fault above shows as stale
}

async function poll() {
  const began = performance.now(),
    wasRefused = refusal?.status === 401;
  try {
    if (!document.hidden) await refresh();
    [failures, refusal] = [0, null];
  } catch (error) {
    [failures, refusal] = [failures + 1, error instanceof Refusal ? error : null];
    // Only loading the page makes the browser ask for the password.
    if (refusal?.status === 401 && !wasRefused && freshAt !== null) location.reload();
  }
  watch();
  // The station answers wrong passwords slowly, one at a time, and every other browser would wait with them.
  const interval = refusal?.status === 401 ? 20 * POLL_MS : POLL_MS;
  setTimeout(poll, Math.max(50, interval - (performance.now() - began)));
}

$("sign-in").addEventListener("click", () => location.reload());
document.addEventListener("visibilitychange", watch);
setInterval(watch, POLL_MS);
poll();
