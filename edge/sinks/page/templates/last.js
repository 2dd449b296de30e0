// The last part's verdict and picture. The two are always of the same result.

import { pause } from "./ask.js";
import { openPart } from "./lookup.js";
import { fetchPicture, Picture } from "./picture.js";
import { $, clock, duration, grounds, joined, nameOf, put, VERDICTS } from "./words.js";

const IDLE_S = 30,
  SAME_VERDICT_WAIT_MS = 1000,
  NEW_VERDICT_WAIT_MS = 100;
const picture = new Picture($("live"), { labelled: true });
let shown = null,
  pressed = null,
  fetching = null;

function wordsFor({ ready, cameras, counts, last: part, idle_s }) {
  if (!ready) {
    const absent = cameras.filter((camera) => !camera.up).map((camera) => camera.name);
    const why = absent.length ? `${absent.length > 1 ? "Cameras" : "Camera"} missing: ${absent.join(", ")}` : "";
    return { tone: "halted", verdict: "NOT INSPECTING", grounds: why };
  }
  if (!part)
    return { verdict: "–", grounds: `Waiting for the ${Object.values(counts).some(Boolean) ? "next" : "first"} part` };
  const when = joined(
    idle_s < 5 ? clock(part.time) : `${duration(idle_s)} ago`,
    part.score !== null && `score ${part.score.toFixed(2)}`,
    part.camera,
  );
  const words = {
    tone: part.verdict,
    verdict: VERDICTS[part.verdict],
    part: nameOf(part),
    grounds: grounds(part),
    when,
  };
  if (part.rejected_at)
    return {
      ...words,
      tone: "error",
      verdict: "? CHECK",
      grounds: "No defect now, but this id was rejected",
      detail: clock(part.rejected_at),
    };
  if (part.overrules) return { ...words, detail: "Another image of it showed no defect. This result stands." };
  // An old green sign would seem to speak for whatever part is there now.
  if (part.verdict === "pass" && idle_s > IDLE_S)
    return { verdict: "IDLE", grounds: `No part for ${duration(idle_s)}`, when: `The last was ${nameOf(part)}.` };
  return { ...words, detail: part.verdict === "error" ? part.message : "" };
}

export async function showLast(view) {
  const part = view.last,
    words = wordsFor(view),
    tone = words.tone ?? "";
  const isNew = part?.key !== shown?.key || (!picture.isShown && part?.image !== shown?.image);
  if (isNew) {
    fetching?.abort();
    const { signal } = (fetching = new AbortController());
    const coming = part ? fetchPicture(part, signal) : Promise.resolve({});
    // Waiting keeps a fast line's pictures coming, but a change of verdict cannot wait.
    const came = await Promise.race([
      coming,
      pause(tone === $("last").className ? SAME_VERDICT_WAIT_MS : NEW_VERDICT_WAIT_MS),
    ]);
    picture.show(came ?? { words: "Loading the picture…" }, part?.detections);
    if (!came) coming.then((late) => signal.aborted || picture.show(late, part.detections));
  }
  shown = part;
  $("last").className = tone;
  $("live").className = `picture ${tone}`;
  $("live").disabled = !part;
  for (const id of ["verdict", "part", "grounds", "detail", "when"]) put(id, words[id] ?? "");
}

$("live").addEventListener("pointerdown", () => (pressed = shown));
$("live").addEventListener("click", (event) => openPart((event.detail && pressed) || shown, $("live")));
